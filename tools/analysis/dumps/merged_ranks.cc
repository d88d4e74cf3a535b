#include "tools/analysis/dumps/merged_ranks.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tools/analysis/dumps/coverage.h"

namespace tensortap::analysis {
namespace {

bool IsReplicated(const std::string& placement) { return placement.starts_with('R'); }
bool IsPartial(const std::string& placement) { return placement.starts_with('P'); }

// Combines the statistics of a DTensor's shards into those of the whole tensor.
class ShardSum {
 public:
  explicit ShardSum(Shard shard) : shard_(std::move(shard)) {}

  void Add(const Shard& part, const Value& value, const Form& form) {
    if (!part.is_block || part.global_shape != shard_.global_shape ||
        part.placements != shard_.placements || part.coordinate.size() != part.placements.size() ||
        part.mesh.size() != part.placements.size()) {
      is_known_ = false;
      return;
    }
    for (std::size_t axis = 0; axis < part.placements.size(); ++axis) {
      if (IsReplicated(part.placements[axis]) && part.coordinate[axis] != 0) return;
    }
    if (!seen_.insert(part.coordinate).second || form.elements == 0) return;
    is_known_ &= value.has(Value::kHasSketch);
    const Sketch sketch = value.Unpack();
    for (std::size_t i = 0; i < sketch.size(); ++i) sketch_[i] += sketch[i];
    sum_.max = sum_.flags == 0 || std::isnan(value.max) ? value.max : std::max(sum_.max, value.max);
    sum_.min = sum_.flags == 0 || std::isnan(value.min) ? value.min : std::min(sum_.min, value.min);
    sum_.mean += value.mean * form.elements;
    sum_.norm = form.shape.empty() ? value.norm : std::hypot(sum_.norm, value.norm);
    sum_.nans += value.nans;
    sum_.infinities += value.infinities;
    sum_.zeros += value.zeros;
    sum_.flags = value.flags & ~(Value::kHasChecksum | Value::kHasSketch);
  }

  Value Finish(const Form& local, Dump& dump) {
    const Id form = dump.AddForm(Kind::kTensor, local.type, local.dtype, shard_.global_shape);
    double parts = 1;
    double averaged_over = 1;
    for (std::size_t axis = 0; is_known_ && axis < shard_.mesh.size(); ++axis) {
      const std::string& placement = shard_.placements[axis];
      if (!IsReplicated(placement)) parts *= static_cast<double>(shard_.mesh[axis]);
      if (!IsPartial(placement)) continue;
      // The shards of a partial tensor are addends, and only the sketch of their sum can be
      // derived.
      sum_ = {.nans = sum_.nans, .infinities = sum_.infinities};
      if (placement == "P(avg)") {
        averaged_over *= static_cast<double>(shard_.mesh[axis]);
      } else if (placement != "P" && placement != "P(sum)") {
        is_known_ = false;
      }
    }
    if (!is_known_ || static_cast<double>(seen_.size()) != parts) return {.form = form};
    for (double& bucket : sketch_) bucket /= averaged_over;
    sum_.form = form;
    sum_.mean /= std::max(dump.forms[form].elements, 1.0);
    sum_.Pack(sketch_);
    return sum_;
  }

 private:
  Shard shard_;
  absl::flat_hash_set<std::vector<std::int64_t>> seen_;
  Value sum_;
  Sketch sketch_ = {};
  bool is_known_ = true;
};

void AddRank(const Dump& first, const Dump& rank, absl::flat_hash_map<Id, ShardSum>& sums,
             std::vector<bool>& varies) {
  for (Id call = 0; call < first.record_count; ++call) {
    const Id other = rank.FindCall(rank.strings.Find(first.StemOf(call)), first.calls[call].number,
                                   first.calls[call].phase);
    if (other == kNone || rank.calls[other].slot_count != first.calls[call].slot_count) continue;
    for (const Id slot : first.SlotsOf(call)) {
      const Id partner = slot - first.calls[call].first_slot + rank.calls[other].first_slot;
      const Value& value = rank.ValueAt(partner);
      const auto sum = sums.find(slot);
      if (const auto shard = rank.shards.find(partner);
          sum != sums.end() && shard != rank.shards.end()) {
        sum->second.Add(shard->second, value, rank.FormAt(partner));
      } else if (value.sketch != first.ValueAt(slot).sketch ||
                 value.sketch_exponent != first.ValueAt(slot).sketch_exponent) {
        varies[slot] = true;
      }
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Dump>> MergeRanks(const std::vector<Source>& ranks,
                                                 const OnBytes& on_bytes) {
  absl::StatusOr<std::unique_ptr<Dump>> first = ReadDump(ranks.front(), on_bytes);
  if (!first.ok()) return first;
  Dump& dump = **first;
  absl::flat_hash_map<Id, ShardSum> sums;
  for (const auto& [slot, shard] : dump.shards) sums.emplace(slot, ShardSum(shard));
  std::vector<bool> varies(dump.slots.size());
  AddRank(dump, dump, sums, varies);
  for (const Source& source : std::span(ranks).subspan(1)) {
    const absl::StatusOr<std::unique_ptr<Dump>> rank = ReadDump(source, on_bytes);
    if (!rank.ok()) return rank.status();
    AddRank(dump, **rank, sums, varies);
    for (const std::string& gap : GapsOf(**rank))
      dump.gaps.push_back(absl::StrCat("rank ", source.rank, ", ", gap));
  }
  for (Id slot = 0; slot < dump.slots.size(); ++slot) {
    if (const auto sum = sums.find(slot); sum != sums.end()) {
      dump.slots[slot].value = dump.AddValue(sum->second.Finish(dump.FormAt(slot), dump));
    } else if (varies[slot]) {
      dump.slots[slot].value = dump.AddValue({.form = dump.ValueAt(slot).form});
    }
  }
  dump.files.clear();
  dump.weight_checksums.clear();
  dump.is_merged = true;
  return first;
}

}  // namespace tensortap::analysis
