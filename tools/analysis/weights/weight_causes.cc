#include "tools/analysis/weights/weight_causes.h"

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/weights/weight_matcher.h"

namespace tensortap::analysis {
namespace {

std::string_view DtypeName(ElementType type) {
  for (const std::string_view name :
       {"float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz",
        "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "int64", "int32", "int16", "int8",
        "uint64", "uint32", "uint16", "uint8", "bool", "complex64"}) {
    if (ElementTypeNamed(name) == type) return name;
  }
  return "of another dtype";
}

std::optional<ElementType> NarrowTypeBetween(DigestReader& reader, const Weight& good,
                                             const Weight& bad) {
  using enum ElementType;
  for (const ElementType type : {kFloat32, kFloat16, kBfloat16, kFloat8E4M3, kFloat8E5M2}) {
    if (IsLossless(good.type, type) || type == bad.type) continue;
    const Match match = MatchOf(reader, good, bad, {.through = type});
    // Without the good elements, only an extreme that was rounded shows that rounding took place.
    const double max = RoundTo(good.type, good.digest.max);
    const bool shows_rounding = RoundTo(bad.type, RoundTo(type, max)) != RoundTo(bad.type, max);
    if (IsCertain(match) || (match == Match::kPossible && shows_rounding)) return type;
  }
  return std::nullopt;
}

bool HaveSameValuesInAnyOrder(const Weight& good, const Weight& bad) {
  const auto fits = [&](double Digest::* extreme) {
    return RoundTo(bad.type, good.digest.*extreme) == RoundTo(bad.type, bad.digest.*extreme);
  };
  const double allowed = IsLossless(good.type, bad.type) ? kFloat32Rounding : EpsilonOf(bad.type);
  return fits(&Digest::max) && fits(&Digest::min) &&
         std::abs(good.digest.norm - bad.digest.norm) <= allowed * good.digest.norm;
}

// Describes a difference that no conversion explains.
WeightFinding ExplainBySize(DigestReader& reader, const Weight& good, const Weight& bad) {
  const std::int64_t count = ElementCountOf(good.shape);
  double error = SketchError(good.digest, bad.digest);
  std::string size = absl::StrFormat("differs by about %.2g of its norm", error);
  bool is_sparse = error <= kSketchResolution;
  if (is_sparse) size = "has another checksum, though its statistics are the same";
  if (good.has_elements() && bad.has_elements() && IsFloatingPoint(good.type)) {
    const auto [unequal, distance] = reader.Subtract(good, bad);
    error = distance / good.digest.norm;
    size = absl::StrFormat("differs in %d of its %d elements, by %.2g of its norm", unequal, count,
                           error);
    is_sparse = unequal <= kMostDamagedElements && 2 * unequal < static_cast<std::uint64_t>(count);
  }
  if (!std::isfinite(error)) {
    return {WeightCause::kChanged, bad.name,
            absl::StrFormat("has values from %g to %g in BAD, and from %g to %g in GOOD.",
                            bad.digest.min, bad.digest.max, good.digest.min, good.digest.max)};
  }
  const auto finding = [&](WeightCause cause, std::string_view guess) {
    return WeightFinding{cause, bad.name, absl::StrCat(size, ". ", guess), "", error};
  };
  if (is_sparse)
    return finding(WeightCause::kChanged, "A few elements were damaged, or have changed places.");
  if (bad.digest.norm == 0) return finding(WeightCause::kUnrelated, "It is all zeros in BAD.");
  if (error > kSmallestPermutation && HaveSameValuesInAnyOrder(good, bad)) {
    return finding(WeightCause::kReordered,
                   "Its norm and extremes are the same, so its elements are in another order.");
  }
  if (error > kUnrelatedDistance) {
    return finding(WeightCause::kUnrelated,
                   "The values are unrelated, as if it had been initialised and never loaded.");
  }
  return finding(WeightCause::kStale, "It is probably stale, from another step of the training.");
}

}  // namespace

const Weight* WeightsByValue::SourceOf(const Weight& copy) {
  const auto key_of = [&](const Weight& weight) {
    return std::pair{RoundTo(copy.type, RoundTo(weight.type, weight.digest.max)),
                     RoundTo(copy.type, RoundTo(weight.type, weight.digest.min))};
  };
  const auto is_telling = [](const Digest& each) { return each.is_finite && each.max > each.min; };
  if (!is_telling(copy.digest)) return nullptr;
  const auto [index, is_new] = by_type_of_copy_.try_emplace(copy.type);
  if (is_new) {
    for (const auto& [key, weight] : set_.weights) {
      if (is_telling(weight.digest)) index->second.emplace(key_of(weight), &weight);
    }
  }
  for (auto [each, end] = index->second.equal_range(key_of(copy)); each != end; ++each) {
    if (MatchOf(reader_, *each->second, copy) != Match::kNo) return each->second;
  }
  return nullptr;
}

WeightFinding DtypeFinding(const Weight& good, const Weight& bad) {
  return {
      WeightCause::kDtype, bad.name,
      absl::StrCat("is ", DtypeName(bad.type), " in BAD, and ", DtypeName(good.type), " in GOOD.")};
}

WeightFinding ExplainWeight(DigestReader& reader, WeightsByValue& originals, const Weight& good,
                            const Weight& bad) {
  const bool has_sketches = good.digest.sketch && bad.digest.sketch;
  const Match transposed = MatchOf(reader, good, bad, {.transposes = true});
  if (transposed != Match::kNo && (has_sketches || good.shape != bad.shape))
    return {WeightCause::kTransposed, bad.name, "is transposed."};
  if (const Weight* const source = originals.SourceOf(bad)) {
    return {WeightCause::kSwapped, bad.name,
            absl::StrCat("holds the values that GOOD has in `", source->name, "`."), source->name};
  }
  if (good.shape != bad.shape) {
    return {WeightCause::kShape, bad.name,
            absl::StrCat("has the shape [", absl::StrJoin(bad.shape, ", "), "] in BAD, and [",
                         absl::StrJoin(good.shape, ", "), "] in GOOD.")};
  }
  if (good.type != bad.type && !(IsFloatingPoint(good.type) && IsFloatingPoint(bad.type)))
    return DtypeFinding(good, bad);
  if (good.digest.is_finite != bad.digest.is_finite) {
    return {WeightCause::kNonFinite, bad.name,
            absl::StrCat("has a NaN or an Inf only in ", bad.digest.is_finite ? "GOOD." : "BAD.")};
  }
  if (const std::optional<ElementType> narrow = NarrowTypeBetween(reader, good, bad)) {
    return {WeightCause::kRoundTrip, bad.name,
            absl::StrCat("was rounded to ", DtypeName(*narrow), " on its way, though it is ",
                         DtypeName(bad.type), " in BAD.")};
  }
  return ExplainBySize(reader, good, bad);
}

}  // namespace tensortap::analysis
