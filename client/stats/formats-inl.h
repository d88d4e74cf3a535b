// Defines how each element type becomes a vector of float or double.
//
// A format has `Stored`, the type of an element in memory; `Real`, the type that it is summed in;
// and `Decode`, from a vector of the one to a vector of the other.

// Highway includes this file once for each instruction set, so its guard toggles.
#if defined(TENSORTAP_CLIENT_STATS_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_CLIENT_STATS_FORMATS_INL_H_
#undef TENSORTAP_CLIENT_STATS_FORMATS_INL_H_
#else
#define TENSORTAP_CLIENT_STATS_FORMATS_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"
#include "proto/abi/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A chunk is one element for each bucket. It fills a whole number of vectors.
inline constexpr int kChunk = kSketchBuckets;
template <typename Real>
using Tag = hn::CappedTag<Real, kChunk>;
template <typename Real>
using Vector = hn::Vec<Tag<Real>>;
template <typename Real>
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag<Real>()));
template <typename Real>
inline constexpr int kParts = kChunk / kLanes<Real>;

// These are vectors of T with as many lanes as Vector<Real>.
template <typename T, typename Real>
using TagLike = hn::Rebind<T, Tag<Real>>;
template <typename T, typename Real>
using VectorLike = hn::Vec<TagLike<T, Real>>;

template <typename T>
struct NativeFormat {
  using Stored = T;
  using Real = T;
  static HWY_INLINE Vector<T> Decode(Vector<T> stored) { return stored; }
};

struct Bfloat16Format {
  using Stored = std::uint16_t;
  using Real = float;
  static HWY_INLINE Vector<float> Decode(VectorLike<Stored, float> stored) {
    return hn::PromoteTo(Tag<float>(), hn::BitCast(TagLike<hwy::bfloat16_t, float>(), stored));
  }
};

struct Float16Format {
  using Stored = std::uint16_t;
  using Real = float;
  static HWY_INLINE Vector<float> Decode(VectorLike<Stored, float> stored) {
    const Tag<float> d;
    const auto values = hn::PromoteTo(d, hn::BitCast(TagLike<hwy::float16_t, float>(), stored));
#if HWY_TARGET == HWY_SSE2
    // Highway's emulation reads Inf and NaN as numbers beyond the largest float16.
    const auto special = hn::Ge(hn::Abs(values), hn::Set(d, 65536));
    return hn::Or(values, hn::IfThenElseZero(special, hn::Inf(d)));
#else
    return values;
#endif
  }
};

// This type is the high byte of a float16.
struct Float8E5M2Format {
  using Stored = std::uint8_t;
  using Real = float;
  static HWY_INLINE Vector<float> Decode(VectorLike<Stored, float> stored) {
    const TagLike<std::uint16_t, float> d16;
    return Float16Format::Decode(hn::ShiftLeft<8>(hn::PromoteTo(d16, stored)));
  }
};

// Moved into a float16's fields, a value is 256 times too small. A code of all ones means NaN.
struct Float8E4M3Format {
  using Stored = std::uint8_t;
  using Real = float;
  static HWY_INLINE Vector<float> Decode(VectorLike<Stored, float> stored) {
    const TagLike<std::uint16_t, float> d16;
    const auto bits = hn::PromoteTo(d16, stored);
    const auto magnitude = hn::And(bits, hn::Set(d16, 0x7F));
    const auto nan = hn::VecFromMask(d16, hn::Eq(magnitude, hn::Set(d16, 0x7F)));
    const auto sign = hn::ShiftLeft<8>(hn::Xor(bits, magnitude));
    const auto half = hn::Or3(sign, hn::ShiftLeft<7>(magnitude), nan);
    return hn::Mul(Float16Format::Decode(half), hn::Set(Tag<float>(), 256));
  }
};

// The conversion is exact, except for 64-bit values beyond 2^53.
template <typename Integer>
struct IntegerFormat {
  using Stored = Integer;
  using Real = std::conditional_t<sizeof(Integer) <= 2, float, double>;
  static HWY_INLINE Vector<Real> Decode(VectorLike<Stored, Real> stored) {
    if constexpr (sizeof(Integer) <= 2) {
      return hn::ConvertTo(Tag<Real>(), hn::PromoteTo(TagLike<std::int32_t, Real>(), stored));
    } else if constexpr (sizeof(Integer) == 4) {
      return hn::PromoteTo(Tag<Real>(), stored);
    } else {
      return hn::ConvertTo(Tag<Real>(), stored);
    }
  }
};

// Any byte but 0 is true.
struct BoolFormat {
  using Stored = std::uint8_t;
  using Real = float;
  static HWY_INLINE Vector<float> Decode(VectorLike<Stored, float> stored) {
    return IntegerFormat<Stored>::Decode(hn::Min(stored, hn::Set(TagLike<Stored, float>(), 1)));
  }
};

// Decodes one vector from `bytes`, which are aligned for one element.
template <class Format>
HWY_INLINE Vector<typename Format::Real> LoadElements(const std::byte* bytes) {
  using Stored = Format::Stored;
  const auto* elements = reinterpret_cast<const Stored*>(bytes);
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<Format, Bfloat16Format>) {
    // One shuffle takes the place of a widening and a shift. Index 0x80 gives a zero byte.
    const Tag<float> d;
    const auto order = hn::MulAdd(hn::Iota(hn::RebindToUnsigned<Tag<float>>(), 0),
                                  hn::Set(hn::RebindToUnsigned<Tag<float>>(), 0x02020000),
                                  hn::Set(hn::RebindToUnsigned<Tag<float>>(), 0x01008080));
    const auto twice = hn::LoadDup128(hn::Repartition<Stored, Tag<float>>(), elements);
    return hn::BitCast(d, hn::TableLookupBytesOr0(twice, order));
  }
#endif
  return Format::Decode(hn::LoadU(TagLike<Stored, typename Format::Real>(), elements));
}

// Reads only `count` elements. The other lanes are zero.
template <class Format>
HWY_INLINE Vector<typename Format::Real> LoadFirstElements(const std::byte* bytes, int count) {
  using Stored = Format::Stored;
  return Format::Decode(hn::LoadN(TagLike<Stored, typename Format::Real>(),
                                  reinterpret_cast<const Stored*>(bytes), count));
}

template <typename Real>
HWY_INLINE Vector<Real> LoadSigns(const float* signs) {
  if constexpr (std::is_same_v<Real, float>) {
    return hn::LoadU(Tag<float>(), signs);
  } else {
    return hn::PromoteTo(Tag<double>(), hn::LoadU(TagLike<float, double>(), signs));
  }
}

}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORTAP_CLIENT_STATS_FORMATS_INL_H_
