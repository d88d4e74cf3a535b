// Decodes a block into a stack buffer of float or double, for the types that have no inner loop of
// their own and for rows that are strided or misaligned.

// Highway includes this file once for each instruction set, so its guard toggles.
#if defined(TENSORTAP_CLIENT_STATS_STAGING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_CLIENT_STATS_STAGING_INL_H_
#undef TENSORTAP_CLIENT_STATS_STAGING_INL_H_
#else
#define TENSORTAP_CLIENT_STATS_STAGING_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "client/stats/formats-inl.h"
#include "client/stats/traversal.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {

inline constexpr int kStagedElements = 2048;
// Decoders write whole vectors, so a plane has room to spare.
inline constexpr int kPlaneSize = kStagedElements + kChunk;

// Decodes `count` contiguous, aligned elements. Complex ones fill two planes.
template <typename Real>
using Decoder = void (*)(const std::byte* bytes, int count, Real* out);

template <class Format>
void DecodeRun(const std::byte* bytes, int count, typename Format::Real* out) {
  using Real = Format::Real;
  for (; count >= kLanes<Real>; count -= kLanes<Real>, out += kLanes<Real>) {
    hwy::Prefetch(bytes + (kStagedElements * sizeof(typename Format::Stored)));
    hn::StoreU(LoadElements<Format>(bytes), Tag<Real>(), out);
    bytes += kLanes<Real> * sizeof(typename Format::Stored);
  }
  if (count > 0) hn::StoreU(LoadFirstElements<Format>(bytes, count), Tag<Real>(), out);
}

template <float (*kDecode)(unsigned)>
void DecodeByTable(const std::byte* bytes, int count, float* out) {
  static constexpr auto kTable = [] {
    std::array<float, 256> table{};
    for (unsigned code = 0; code < table.size(); ++code) table[code] = kDecode(code);
    return table;
  }();
  for (int element = 0; element < count; ++element) {
    out[element] = kTable[std::to_integer<unsigned>(bytes[element])];
  }
}

// The result is NaN if either part is NaN, and otherwise infinite if either part is infinite.
// kAnySize allows for parts whose squares a double can't hold.
template <bool kAnySize>
HWY_INLINE Vector<double> Magnitude(Vector<double> real, Vector<double> imaginary) {
  const Tag<double> d;
  if constexpr (kAnySize) {
    const auto larger = hn::Max(hn::Abs(real), hn::Abs(imaginary));
    auto scale =
        hn::IfThenElse(hn::Gt(larger, hn::Set(d, 0x1p400)), hn::Set(d, 0x1p-600), hn::Set(d, 1));
    scale = hn::IfThenElse(hn::Lt(larger, hn::Set(d, 0x1p-400)), hn::Set(d, 0x1p600), scale);
    return hn::Div(Magnitude<false>(hn::Mul(real, scale), hn::Mul(imaginary, scale)), scale);
  } else {
    return hn::Sqrt(hn::MulAdd(real, real, hn::Mul(imaginary, imaginary)));
  }
}

// `Part` is the format of the real and of the imaginary part. The first plane gets magnitudes, and
// the second gets what the sketch takes. That is a projection, which changes if either part changes
// its sign.
template <class Part>
void DecodeComplexRun(const std::byte* bytes, int count, double* out) {
  using PartReal = Part::Real;
  constexpr bool kIsDouble = std::is_same_v<PartReal, double>;
  constexpr int kBatch = 128;
  constexpr double kCosOne = 0.5403023058681398;
  constexpr double kSinOne = 0.8414709848078965;
  const Tag<double> d;
  PartReal parts[2 * (kBatch + kChunk)];
  for (int first = 0; first < count; first += kBatch) {
    const int batch = std::min(kBatch, count - first);
    DecodeRun<Part>(bytes + (2 * sizeof(typename Part::Stored) * first), 2 * batch, parts);
    std::fill_n(&parts[2 * batch], 2 * kLanes<double>, 0);
    for (int lane = 0; lane < batch; lane += kLanes<double>) {
      VectorLike<PartReal, double> pair[2];
      hn::LoadInterleaved2(TagLike<PartReal, double>(), &parts[2 * lane], pair[0], pair[1]);
      Vector<double> wide[2];
      for (int part = 0; part < 2; ++part) {
        if constexpr (kIsDouble) {
          wide[part] = pair[part];
        } else {
          wide[part] = hn::PromoteTo(d, pair[part]);
        }
      }
      const auto magnitude = Magnitude<kIsDouble>(wide[0], wide[1]);
      const auto projection =
          hn::MulAdd(wide[0], hn::Set(d, kCosOne), hn::Mul(wide[1], hn::Set(d, kSinOne)));
      double* place = out + first + lane;
      hn::StoreU(magnitude, d, place);
      hn::StoreU(hn::IfThenElseZero(hn::IsFinite(magnitude), projection), d, place + kPlaneSize);
    }
  }
}

template <std::size_t kSize>
void Gather(const std::byte* bytes, std::int64_t stride, int count, std::byte* out) {
#pragma GCC unroll 4
  for (int element = 0; element < count; ++element) {
    std::memcpy(out + (element * kSize), bytes + (element * stride), kSize);
  }
}

// Says where elements of one type come from, and how to decode them.
template <typename Real>
struct Source {
  Decoder<Real> decode;
  void (*gather)(const std::byte* bytes, std::int64_t stride, int count, std::byte* out);
  std::int64_t stride;  // The stride is in bytes.
  bool in_place;        // This is set if rows are contiguous and aligned.
};

template <typename Real>
HWY_INLINE void StageRun(const Source<Real>& source, const std::byte* bytes, int count, Real* out) {
  if (source.in_place) {
    source.decode(bytes, count, out);
    return;
  }
  constexpr int kBatch = 256;
  alignas(64) std::byte gathered[kBatch * ElementSize(ElementType::kComplex128)];
  for (int first = 0; first < count; first += kBatch) {
    const int batch = std::min(kBatch, count - first);
    source.gather(bytes + (first * source.stride), source.stride, batch, gathered);
    source.decode(gathered, batch, out + first);
  }
}

// Decodes `block` into `out`, and points its panels there.
template <typename Real>
HWY_NOINLINE void StageBlock(const Source<Real>& source, int group_size, std::span<Panel> block,
                             Real* out) {
  for (Panel& panel : block) {
    const int length = panel.columns * group_size;
    const bool one_run = panel.row_stride == length * source.stride;
    const int runs = one_run ? 1 : panel.rows;
    const int run_length = one_run ? panel.rows * length : length;
    const std::byte* bytes = panel.data;
    panel.data = reinterpret_cast<const std::byte*>(out);
    for (int run = 0; run < runs; ++run, out += run_length) {
      StageRun(source, bytes + (run * panel.row_stride), run_length, out);
    }
    panel.row_stride = length * static_cast<std::int64_t>(sizeof(Real));
  }
}

}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORTAP_CLIENT_STATS_STAGING_INL_H_
