#include "tools/analysis/dumps/whole_state.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/formats/dump/reader/execution_order.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/dumps/coverage.h"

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

// Identifies the part of the whole that a rank holds. Replicas have the same key.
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

// Adds up the parts of one tensor.
class TensorSum {
 public:
  // If another rank gave this part with other values, returns that rank.
  std::optional<std::int64_t> Add(const Dump& dump, Id slot, const std::string& part) {
    const Value& value = dump.ValueAt(slot);
    const Form& form = dump.FormAt(slot);
    const auto [entry, is_new] = parts_.try_emplace(part, dump.rank, value);
    if (!is_new) {
      // Replicas are bit-identical, but their devices may round the sketches differently.
      const bool is_apart = AreApart(entry->second.second, value, 1e-5);
      return is_apart ? std::optional(entry->second.first) : std::nullopt;
    }
    const auto shard = dump.shards.find(slot);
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

  // The value has no statistics unless the parts cover the tensor exactly once.
  Value Finish(Dump& dump) const {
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

 private:
  std::map<std::string, std::pair<std::int64_t, Value>> parts_;
  Form form_;
  Value sum_;
  Sketch sketch_ = {};
  double elements_ = 0;
  bool has_sketch_ = true;
  bool has_padding_ = false;
};

struct LayerNumber {
  std::size_t part;  // The index of the number among the name's parts.
  int number;
};

std::optional<LayerNumber> LayerNumberIn(const std::vector<std::string>& parts) {
  // A number at the start counts the models.
  for (std::size_t part = 1; part < parts.size(); ++part) {
    if (int number = 0; absl::SimpleAtoi(parts[part], &number)) return LayerNumber{part, number};
  }
  return std::nullopt;
}

class StateMerger {
 public:
  void Add(const Dump& rank) {
    if (stages_.empty()) Begin(rank);
    for (const std::string& gap : GapsOf(rank))
      whole_->gaps.push_back(absl::StrCat("rank ", rank.rank, ", ", gap));
    AddEachOnce(rank.unseen, whole_->unseen);
    const TrainingState state(rank);
    const std::size_t stage = StageOf(rank, state);
    for (const ParameterState& each : state.parameters()) AddParameter(rank, state, each, stage);
  }

  WholeState Finish() && {
    for (std::uint32_t step = 0; step < optimizers_.size(); ++step) {
      AddOptimizerEntry(step);
      for (const auto& [key, parameter] : parameters_) {
        if (parameter.step == step) AddParameterEntry(key, parameter);
      }
    }
    whole_->record_count = static_cast<Id>(whole_->calls.size());
    OrderCalls(*whole_);
    return {std::move(whole_), unequal_};
  }

 private:
  struct Member {
    std::string path;
    Role role;
    Value value;  // Its form and text belong to the whole dump.
  };

  struct Entry {
    std::string stem;
    std::uint32_t number;
    std::vector<Member> members;
    Id stack;
  };

  struct Parameter {
    std::uint32_t step = 0;
    std::string group;
    std::map<std::string, std::pair<Role, TensorSum>> tensors;
  };

  struct Stage {
    absl::flat_hash_map<std::string, Value> weights;  // The key has the name and the part.
    int layers = 0;
  };

  // The key has the stage, the name and the number of the entry.
  using Key = std::tuple<std::size_t, std::string, std::uint32_t>;

  void Begin(const Dump& rank) {
    whole_->file = rank.file;
    whole_->step = rank.step;
    whole_->rank = rank.rank;
    whole_->level = "state";
    whole_->is_ours = true;
    for (const auto [entry, is_end] : rank.events) {
      const EntryKind kind = is_end ? EntryKindOf(rank, entry) : EntryKind::kOther;
      if (kind != EntryKind::kEnvironment && kind != EntryKind::kInput &&
          kind != EntryKind::kClipping && kind != EntryKind::kOptimizer)
        continue;
      if (kind == EntryKind::kInput && rank.calls[entry].number > 0) continue;
      Entry copy{rank.StemOf(entry), rank.calls[entry].number, {}, CopyStack(rank, entry)};
      for (const Id slot : rank.SlotsOf(entry)) {
        // A batch is one rank's own, and so is the norm of a shard.
        const bool is_local = kind == EntryKind::kInput
                                  ? absl::StrContains(rank.PathAt(slot), "args")
                                  : rank.IsTensorAt(slot) && !rank.shards.empty();
        if (!is_local && !absl::StrContains(rank.PathAt(slot), ".parameters."))
          copy.members.push_back({rank.PathAt(slot), rank.slots[slot].role, CopyValue(rank, slot)});
      }
      kind == EntryKind::kOptimizer ? optimizers_.push_back(std::move(copy)) : AddEntry(copy);
    }
    // Without an optimizer, the entries still give the weights and their gradients.
    if (optimizers_.empty()) optimizers_.push_back({"", 0, {}, kNone});
  }

  Id CopyStack(const Dump& rank, Id call) {
    if (rank.calls[call].stack == kNone) return kNone;
    std::vector<Id>& frames = whole_->stacks.emplace_back();
    for (const Id frame : rank.stacks[rank.calls[call].stack])
      frames.push_back(whole_->strings.Intern(rank.strings[frame]));
    return static_cast<Id>(whole_->stacks.size() - 1);
  }

  Value CopyValue(const Dump& rank, Id slot) {
    Value value = rank.ValueAt(slot);
    const Form& form = rank.FormAt(slot);
    value.form = whole_->AddForm(form.kind, form.type, form.dtype, form.shape);
    if (value.text != kNone) value.text = whole_->strings.Intern(rank.strings[value.text]);
    return value;
  }

  // A rank belongs to the first stage in which no part of that name holds an unrelated weight.
  std::size_t StageOf(const Dump& rank, const TrainingState& state) {
    const auto key_of = [&](const ParameterState& each) {
      return absl::StrCat(each.name, " ", PartKeyAt(rank, each.weight));
    };
    std::vector<ParameterState> own = state.parameters();
    std::erase_if(own, [&](const ParameterState& each) {
      return each.weight == kNone || rank.calls[each.entry].number > 0;
    });
    const auto fits = [&](const Stage& stage) {
      return std::ranges::none_of(own, [&](const ParameterState& each) {
        const auto found = stage.weights.find(key_of(each));
        return found != stage.weights.end() && rank.FormAt(each.weight).shape.size() > 1 &&
               LayerNumberIn(absl::StrSplit(each.name, '.')) &&
               AreApart(found->second, rank.ValueAt(each.weight), 0.5);
      });
    };
    const auto index =
        static_cast<std::size_t>(std::ranges::find_if(stages_, fits) - stages_.begin());
    if (index == stages_.size()) stages_.emplace_back();
    for (const ParameterState& each : own) {
      stages_[index].weights.try_emplace(key_of(each), rank.ValueAt(each.weight));
      if (const auto layer = LayerNumberIn(absl::StrSplit(each.name, '.')))
        stages_[index].layers = std::max(stages_[index].layers, layer->number + 1);
    }
    return index;
  }

  void AddParameter(const Dump& rank, const TrainingState& state, const ParameterState& each,
                    std::size_t stage) {
    const bool is_in_layer = LayerNumberIn(absl::StrSplit(each.name, '.')).has_value();
    Parameter& parameter = parameters_[{is_in_layer ? stage : 0, std::string(each.name),
                                        rank.calls[each.entry].number}];
    parameter.step = std::min<std::uint32_t>(each.step, optimizers_.size() - 1);
    if (!each.group.empty()) parameter.group = each.group;
    // Parts with no origin are known by their weights, whatever else they hold.
    const bool has_weight = each.weight != kNone && rank.shards.contains(each.weight);
    for (const Id slot : rank.SlotsOf(each.entry)) {
      if (!rank.IsTensorAt(slot)) continue;
      const auto shard = rank.shards.find(slot);
      const bool is_placed = shard == rank.shards.end() || shard->second.is_block || !has_weight;
      auto& [role, sum] = parameter.tensors[rank.PathAt(slot)];
      role = rank.slots[slot].role;
      const auto other = sum.Add(rank, slot, PartKeyAt(rank, is_placed ? slot : each.weight));
      if (other && !unequal_ && !state.steps()[each.step].is_skipped)
        unequal_ = {std::string(each.name), rank.PathAt(slot), rank.rank, *other};
    }
  }

  [[nodiscard]] std::string NameOf(const Key& key) const {
    const auto& [stage, name, number] = key;
    std::vector<std::string> parts = absl::StrSplit(name, '.');
    if (std::optional<LayerNumber> layer = LayerNumberIn(parts)) {
      for (std::size_t before = 0; before < stage; ++before)
        layer->number += stages_[before].layers;
      parts[layer->part] = absl::StrCat(layer->number);
    }
    return absl::StrJoin(parts, ".");
  }

  void AddOptimizerEntry(std::uint32_t step) {
    Entry& optimizer = optimizers_[step];
    if (optimizer.stem.empty()) return;
    const Id text = whole_->AddForm(Kind::kText, "", "", {});
    for (const auto& [key, parameter] : parameters_) {
      if (parameter.step != step || parameter.group.empty()) continue;
      optimizer.members.push_back(
          {absl::StrCat(parameter.group, ".parameters.", optimizer.members.size()),
           Role::kInput,
           {.form = text, .text = whole_->strings.Intern(NameOf(key))}});
    }
    AddEntry(optimizer);
  }

  void AddParameterEntry(const Key& key, const Parameter& parameter) {
    Entry entry{absl::StrCat("Parameter.", NameOf(key)),
                std::get<std::uint32_t>(key),
                {},
                optimizers_[parameter.step].stack};
    for (const auto& [path, tensor] : parameter.tensors | std::views::reverse)
      entry.members.push_back({path, tensor.first, tensor.second.Finish(*whole_)});
    AddEntry(entry);
  }

  void AddEntry(const Entry& entry) {
    const Id id = whole_->AddCall({entry.stem, entry.number, Phase::kState, false});
    Call& call = whole_->calls[id];
    call.is_recorded = true;
    call.family = Family::kState;
    call.begin = call.end = id;
    call.stack = entry.stack;
    call.first_slot = static_cast<Id>(whole_->slots.size());
    call.slot_count = static_cast<Id>(entry.members.size());
    for (const Member& member : entry.members) {
      whole_->slots.push_back({.path = whole_->strings.Intern(member.path),
                               .value = whole_->AddValue(member.value),
                               .role = member.role,
                               .requires_grad = {}});
    }
  }

  std::unique_ptr<Dump> whole_ = std::make_unique<Dump>();
  std::vector<Entry> optimizers_;
  std::vector<Stage> stages_;
  std::map<Key, Parameter> parameters_;
  std::optional<UnequalReplicas> unequal_;
};

}  // namespace

absl::StatusOr<WholeState> ReadWholeState(const std::vector<Source>& ranks,
                                          const OnBytes& on_bytes) {
  StateMerger merger;
  for (const Source& source : ranks) {
    const absl::StatusOr<std::unique_ptr<Dump>> rank = ReadDump(source, on_bytes, Files::kState);
    if (!rank.ok()) return rank.status();
    merger.Add(**rank);
  }
  return std::move(merger).Finish();
}

}  // namespace tensortap::analysis
