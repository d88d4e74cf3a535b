#include "tools/analysis/weights/weight_matcher.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

bool HaveFittingShapes(const Weight& from, const Weight& to, bool transposes) {
  if (!transposes) return from.shape == to.shape;
  std::vector<std::int64_t> shape = from.shape;
  if (shape.size() < 2) return false;
  std::swap(shape.back(), shape[shape.size() - 2]);
  return shape == to.shape;
}

// Rounding keeps the order of values, so this rules out most guesses without reading an element.
bool HaveFittingExtremes(const Weight& from, const Weight& to,
                         const std::vector<ElementType>& roundings) {
  if (from.digest.is_finite != to.digest.is_finite) return false;
  if (!from.digest.is_finite || !from.digest.has_extremes || !to.digest.has_extremes) return true;
  const auto fits = [&](double Digest::* extreme) {
    // A dump prints an extreme with just the digits that its type needs.
    double value = RoundTo(from.type, from.digest.*extreme);
    for (const ElementType type : roundings) value = RoundTo(type, value);
    return value == RoundTo(to.type, to.digest.*extreme);
  };
  return fits(&Digest::max) && fits(&Digest::min);
}

Match MatchOfDigests(const Digest& from, const Digest& to) {
  if (from.checksum && to.checksum)
    return from.checksum == to.checksum ? Match::kByChecksum : Match::kNo;
  if (from.crc && to.crc) return from.crc == to.crc ? Match::kByChecksum : Match::kNo;
  if (!from.sketch || !to.sketch) return Match::kPossible;
  return SketchError(from, to) <= kFloat32Rounding ? Match::kBySketch : Match::kNo;
}

// Compares what the conversion makes of `source` with `target`, whose type can hold the result.
Match MatchOfConverted(DigestReader& reader, const Weight& source, Conversion conversion,
                       const Weight& target) {
  conversion.adds_crc = target.digest.crc.has_value();
  if (conversion.roundings.empty() && source.type == target.type) {
    const bool is_known = !conversion.transposes && !conversion.adds_crc;
    return MatchOfDigests(is_known ? source.digest : reader.Read(source, conversion),
                          target.digest);
  }
  conversion.stored_as = ElementSize(target.type) == 2 ? target.type : ElementType::kFloat32;
  Digest expected = target.digest;
  if (target.type != conversion.stored_as) {
    expected.checksum.reset();
    expected.crc.reset();
    if (target.has_elements()) expected = reader.Read(target, {.stored_as = conversion.stored_as});
  }
  return MatchOfDigests(reader.Read(source, conversion), expected);
}

// Only `to` has elements, and a rounding can't be undone. So this can only rule the route out.
Match MatchOfRounded(DigestReader& reader, const Weight& from, const Weight& to,
                     const Conversion& conversion) {
  if (!from.digest.sketch) return Match::kPossible;
  double allowed = 0;
  for (const ElementType type : conversion.roundings) allowed += EpsilonOf(type);
  const Digest digest = conversion.transposes ? reader.Read(to, {.transposes = true}) : to.digest;
  if (SketchError(from.digest, digest) > allowed) return Match::kNo;
  const bool is_rounded =
      IsCertain(MatchOfConverted(reader, to, {.roundings = conversion.roundings}, to));
  return is_rounded ? Match::kPossible : Match::kNo;
}

}  // namespace

bool IsLossless(ElementType from, ElementType to) {
  if (from == to) return true;
  return ElementSize(from) < ElementSize(to) && IsFloatingPoint(from) && IsFloatingPoint(to);
}

double SketchError(const Digest& from, const Digest& to) {
  if (!from.sketch || !to.sketch) return std::numeric_limits<double>::quiet_NaN();
  double distance = 0;
  double length = 0;
  for (std::size_t i = 0; i < from.sketch->size(); ++i) {
    distance = std::hypot(distance, (*from.sketch)[i] - (*to.sketch)[i]);
    length = std::hypot(length, (*from.sketch)[i]);
  }
  // A sketch covers the finite elements, so it stands in for a norm that is not finite.
  return distance == 0 ? 0 : distance / (from.is_finite ? from.norm : length);
}

Match MatchOf(DigestReader& reader, const Weight& from, const Weight& to, const Route& route) {
  const bool are_floats = IsFloatingPoint(from.type) && IsFloatingPoint(to.type);
  if (!HaveFittingShapes(from, to, route.transposes) ||
      (!are_floats && (from.type != to.type || route.through)))
    return Match::kNo;
  Conversion conversion{.transposes = route.transposes};
  if (route.through) conversion.roundings.push_back(*route.through);
  if (!IsLossless(route.through.value_or(from.type), to.type))
    conversion.roundings.push_back(to.type);
  if (!HaveFittingExtremes(from, to, conversion.roundings)) return Match::kNo;
  if (from.has_elements()) return MatchOfConverted(reader, from, conversion, to);
  if (!to.has_elements()) {
    const bool is_plain = !route.transposes && from.type == to.type && !route.through;
    return is_plain ? MatchOfDigests(from.digest, to.digest) : Match::kNo;
  }
  if (!conversion.roundings.empty()) return MatchOfRounded(reader, from, to, conversion);
  // `to` is at least as wide. It must not have gained digits, which the cast back would hide.
  if (from.type != to.type) {
    conversion.roundings = {from.type};
    if (!IsCertain(MatchOfConverted(reader, to, {.roundings = {from.type}}, to))) return Match::kNo;
  }
  return MatchOfConverted(reader, to, conversion, from);
}

}  // namespace tensortap::analysis
