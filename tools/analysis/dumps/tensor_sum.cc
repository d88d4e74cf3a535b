#include "tools/analysis/dumps/tensor_sum.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/analysis/constants/constants.h"

namespace tensortap::analysis {
namespace {

// Returns whether the sketches are further apart than `share` of their length.
bool AreApart(const Value& a, const Value& b, double share) {
  const Sketch first = a.Unpack();
  const Sketch second = b.Unpack();
  double distance = 0;
  double length = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    distance = std::hypot(distance, first[i] - second[i]);
    length = std::hypot(length, first[i]);
  }
  return distance > share * length;
}

}  // namespace

bool AreReplicas(const Value& a, const Value& b) { return !AreApart(a, b, kReplicaDistance); }

bool AreUnrelated(const Value& a, const Value& b) { return AreApart(a, b, kUnrelatedDistance); }

std::string PartKeyAt(const Dump& dump, Id slot) {
  const auto found = dump.shards.find(slot);
  if (found == dump.shards.end()) return "";
  const Shard& shard = found->second;
  std::vector<std::int64_t> place = shard.origin;
  for (std::size_t axis = 0; axis < std::min(shard.placements.size(), shard.coordinate.size());
       ++axis) {
    if (!shard.placements[axis].starts_with('R')) place.push_back(shard.coordinate[axis]);
  }
  // Interleaved slices have no origin, so only their values tell them apart.
  if (place.empty()) return absl::StrCat(dump.ValueAt(slot).max, " ", dump.ValueAt(slot).min);
  return absl::StrCat(absl::StrJoin(place, ","), " ", absl::StrJoin(shard.padding, ","));
}

std::optional<std::int64_t> TensorSum::Add(const Dump& dump, Id slot, const std::string& part) {
  const Value& value = dump.ValueAt(slot);
  const Form& form = dump.FormAt(slot);
  const auto shard = dump.shards.find(slot);
  // The first version of FSDP gives an empty tensor to each rank that has no piece.
  if (form.elements == 0 && shard == dump.shards.end() && !parts_.empty()) return std::nullopt;
  if (form_.elements == 0) parts_.clear();
  const auto [entry, is_new] = parts_.try_emplace(part, dump.rank, value);
  AddChecksum(dump, slot, part);
  if (!is_new) {
    const auto& [rank, first] = entry->second;
    return AreReplicas(first, value) ? std::nullopt : std::optional(rank);
  }
  if (parts_.size() == 1) form_ = form;
  double elements = form.elements;
  if (shard != dump.shards.end()) {
    form_.shape = shard->second.global_shape;
    has_sketch_ &= shard->second.is_block;
    for (const std::int64_t zeros : shard->second.padding) elements -= static_cast<double>(zeros);
  }
  if (elements <= 0) return std::nullopt;
  has_sketch_ &= value.has(Value::kHasSketch);
  const Sketch sketch = value.Unpack();
  for (std::size_t i = 0; i < sketch.size(); ++i) sketch_[i] += sketch[i];
  const bool is_first = elements_ == 0;
  sum_.max = is_first || std::isnan(value.max) ? value.max : std::max(sum_.max, value.max);
  sum_.min = is_first || std::isnan(value.min) ? value.min : std::min(sum_.min, value.min);
  sum_.mean += value.mean * form.elements;
  sum_.norm = std::hypot(sum_.norm, value.norm);
  sum_.nans += value.nans;
  sum_.infinities += value.infinities;
  sum_.flags = value.flags & ~(Value::kHasChecksum | Value::kHasSketch);
  elements_ += elements;
  has_padding_ |= elements != form.elements;
  return std::nullopt;
}

void TensorSum::AddChecksum(const Dump& dump, Id slot, const std::string& part) {
  const auto own = dump.weight_checksums.find(slot);
  if (own == dump.weight_checksums.end()) {
    lacks_checksum_ |= dump.FormAt(slot).elements > 0;
  } else if (checksums_.try_emplace(part, own->second).first->second != own->second) {
    ranks_with_other_bits_ = {dump.rank, parts_.at(part).first};
  }
}

std::optional<std::uint64_t> TensorSum::Checksum() const {
  if (lacks_checksum_ || !has_sketch_) return std::nullopt;
  std::uint64_t sum = 0;
  for (const auto& [part, checksum] : checksums_) sum += checksum;
  return sum;
}

Value TensorSum::Finish(Dump& dump) const {
  const Id form = dump.AddForm(Kind::kTensor, form_.type, form_.dtype, form_.shape);
  if (dump.forms[form].elements != elements_) return {.form = form};
  Value sum = sum_;
  sum.form = form;
  sum.mean /= std::max(elements_, 1.0);
  // The zeros around a shard may be its largest or its smallest element.
  if (has_padding_ && (sum.max == 0 || sum.min == 0)) sum.flags &= ~Value::kHasExtremes;
  if (has_sketch_) sum.Pack(sketch_);
  return sum;
}

}  // namespace tensortap::analysis
