#include "tools/analysis/dumps/whole_state.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/formats/dump/reader/execution_order.h"
#include "common/formats/dump/reader/training_state.h"
#include "common/formats/manifest/stored_manifest.h"
#include "proto/abi/lack_kinds.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/tensor_sum.h"

namespace tensortap::analysis {
namespace {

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

// Returns the number of different parts that the ranks have of a DTensor, or else 1.
double PartCountAt(const Dump& dump, Id slot) {
  const auto found = dump.shards.find(slot);
  if (found == dump.shards.end()) return 1;
  const Shard& shard = found->second;
  double count = 1;
  for (std::size_t axis = 0; axis < std::min(shard.mesh.size(), shard.placements.size()); ++axis) {
    if (!shard.placements[axis].starts_with('R')) count *= static_cast<double>(shard.mesh[axis]);
  }
  return count;
}

// Returns the path of each group in an optimizer's entry, with the slots of the group's settings.
std::vector<std::pair<std::string, std::vector<Id>>> GroupsOf(const Dump& dump, Id entry) {
  constexpr std::string_view kPrefix = "groups.";
  std::vector<std::pair<std::string, std::vector<Id>>> groups;
  if (entry == kNone) return groups;
  for (const Id slot : dump.SlotsOf(entry)) {
    const std::string& path = dump.PathAt(slot);
    if (!path.starts_with(kPrefix) || absl::StrContains(path, ".param")) continue;
    const std::string group = path.substr(0, path.find('.', kPrefix.size()));
    if (groups.empty() || groups.back().first != group) groups.push_back({group, {}});
    groups.back().second.push_back(slot);
  }
  return groups;
}

class StateMerger {
 public:
  void Add(const Dump& rank) {
    if (stages_.empty()) Begin(rank);
    for (const std::string& gap : GapsOf(rank))
      whole_->gaps.push_back(absl::StrCat("rank ", rank.rank, ", ", gap));
    for (const std::string& what : rank.unseen) {
      // Only the rank's own dump shows that the tracing was DTensor's, which hides nothing.
      if (KindOfUnseen(what) != UnseenKind::kTracing || MayHideResults(what, rank))
        AddEachOnce({what}, whole_->unseen);
    }
    const TrainingState state(rank);
    const std::size_t stage = StageOf(rank, state);
    const GroupPaths groups = AddGroups(rank, state);
    for (const ParameterState& each : state.parameters())
      AddParameter(rank, state, each, stage, groups);
    AddClippedNorms(rank);
    ++rank_count_;
    if (rank.manifest != nullptr) world_size_ = rank.manifest->world_size.value_or(1);
  }

  WholeState Finish() && {
    for (Entry& entry : leading_entries_) {
      if (entry.stem == "Clipping") CompleteClipping(entry);
      AddEntry(entry);
    }
    for (std::uint32_t step = 0; step < optimizers_.size(); ++step) {
      AddOptimizerEntry(step);
      for (const auto& [key, parameter] : parameters_) {
        if (parameter.step == step) AddParameterEntry(key, parameter);
      }
    }
    whole_->record_count = static_cast<Id>(whole_->calls.size());
    OrderCalls(*whole_);
    return {.dump = std::move(whole_),
            .unequal = std::move(unequal_),
            .checksums = std::move(checksums_),
            .unequal_weights = std::move(unequal_weights_),
            .is_parallel = std::max(world_size_, rank_count_) > 1,
            .lacks_ranks = rank_count_ < world_size_};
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

  struct Optimizer {
    Entry entry;
    std::map<std::string, std::string> groups = {};  // Maps a group's settings to its path.
    std::size_t group_count = 0;
  };

  // Holds each rank's part of the norm by which a DTensor's gradients were clipped.
  struct PartialNorm {
    std::map<std::string, double> parts;
    double part_count = 1;
  };

  struct Parameter {
    std::uint32_t step = 0;
    std::string group;
    std::map<std::string, std::pair<Role, TensorSum>> tensors;
    std::optional<UnequalReplicas> unequal;
  };

  struct Stage {
    absl::flat_hash_map<std::string, Value> weights;  // The key has the name and the part.
    int layers = 0;
  };

  // The key has the stage, the name and the number of the entry.
  using Key = std::tuple<std::size_t, std::string, std::uint32_t>;
  // Maps a rank's step and group to the path of that group in the whole state.
  using GroupPaths = std::map<std::pair<Id, std::string>, std::string>;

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
                                  : PartCountAt(rank, slot) > 1;
        if (!is_local && !rank.PathAt(slot).starts_with("groups."))
          copy.members.push_back({rank.PathAt(slot), rank.slots[slot].role, CopyValue(rank, slot)});
      }
      kind == EntryKind::kOptimizer ? optimizers_.push_back({std::move(copy)})
                                    : leading_entries_.push_back(std::move(copy));
    }
    // Without an optimizer, the entries still give the weights and their gradients.
    if (optimizers_.empty()) optimizers_.push_back({{"", 0, {}, kNone}});
  }

  // A group's number may differ between ranks, so a later rank's group is known by its settings.
  GroupPaths AddGroups(const Dump& rank, const TrainingState& state) {
    GroupPaths paths;
    for (Id step = 0; step < std::min(state.steps().size(), optimizers_.size()); ++step) {
      Optimizer& optimizer = optimizers_[step];
      for (const auto& [group, slots] : GroupsOf(rank, state.steps()[step].settings)) {
        std::string settings;
        for (const Id slot : slots)
          absl::StrAppend(&settings, rank.PathAt(slot).substr(group.size()), "=",
                          absl::StrFormat("%a ", rank.ValueAt(slot).max));
        std::string path = absl::StrCat("groups.", optimizer.group_count);
        const auto [known, is_new] = optimizer.groups.try_emplace(settings, path);
        if (is_new || rank_count_ == 0) {
          ++optimizer.group_count;
          for (const Id slot : slots) {
            optimizer.entry.members.push_back({path + rank.PathAt(slot).substr(group.size()),
                                               rank.slots[slot].role, CopyValue(rank, slot)});
          }
        } else {
          path = known->second;
        }
        paths[{step, group}] = path;
      }
    }
    return paths;
  }

  void AddClippedNorms(const Dump& rank) {
    for (const Id entry : EntriesOf(rank)) {
      if (EntryKindOf(rank, entry) != EntryKind::kClipping) continue;
      const Id slot = rank.FindSlot(entry, "norm");
      const Id type = rank.FindSlot(entry, "norm_type");
      if (PartCountAt(rank, slot) == 1 || type == kNone || rank.ValueAt(type).max != 2) continue;
      PartialNorm& norm = partial_norms_[rank.calls[entry].number];
      norm.parts[PartKeyAt(rank, slot)] = rank.ValueAt(slot).max;
      norm.part_count = PartCountAt(rank, slot);
    }
  }

  void CompleteClipping(Entry& entry) {
    const PartialNorm& partial = partial_norms_[entry.number];
    if (static_cast<double>(partial.parts.size()) != partial.part_count) return;
    double norm = 0;
    for (const auto& [key, part] : partial.parts) norm = std::hypot(norm, part);
    entry.members.push_back({"norm",
                             Role::kOutput,
                             {.max = norm,
                              .form = whole_->AddForm(Kind::kReal, "float", "", {}),
                              .text = whole_->strings.Intern(absl::StrCat(norm))}});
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

  // A rank belongs to the first stage whose layers' matrices are not all unrelated to its own.
  std::size_t StageOf(const Dump& rank, const TrainingState& state) {
    const auto key_of = [&](const ParameterState& each) {
      return absl::StrCat(each.name, " ", PartKeyAt(rank, each.weight));
    };
    std::vector<ParameterState> own = state.parameters();
    std::erase_if(own, [&](const ParameterState& each) {
      return each.weight == kNone || rank.calls[each.entry].number > 0;
    });
    const auto fits = [&](const Stage& stage) {
      bool has_unrelated = false;
      for (const ParameterState& each : own) {
        const auto found = stage.weights.find(key_of(each));
        if (found == stage.weights.end() || rank.FormAt(each.weight).shape.size() <= 1 ||
            found->second.max == found->second.min ||
            !LayerNumberIn(absl::StrSplit(each.name, '.')))
          continue;
        if (!AreUnrelated(found->second, rank.ValueAt(each.weight))) return true;
        has_unrelated = true;
      }
      return !has_unrelated;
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
                    std::size_t stage, const GroupPaths& groups) {
    const bool is_in_layer = LayerNumberIn(absl::StrSplit(each.name, '.')).has_value();
    Parameter& parameter = parameters_[{is_in_layer ? stage : 0, std::string(each.name),
                                        rank.calls[each.entry].number}];
    parameter.step = std::min<std::uint32_t>(each.step, optimizers_.size() - 1);
    if (const auto group = groups.find({each.step, std::string(each.group)}); group != groups.end())
      parameter.group = group->second;
    // Parts with no origin are known by their weights, whatever else they hold.
    const bool has_weight = each.weight != kNone && rank.shards.contains(each.weight);
    for (const Id slot : rank.SlotsOf(each.entry)) {
      if (!rank.IsTensorAt(slot)) continue;
      const auto shard = rank.shards.find(slot);
      const bool is_placed = shard == rank.shards.end() || shard->second.is_block || !has_weight;
      auto& [role, sum] = parameter.tensors[rank.PathAt(slot)];
      role = rank.slots[slot].role;
      const auto other = sum.Add(rank, slot, PartKeyAt(rank, is_placed ? slot : each.weight));
      if (other && !parameter.unequal && !state.steps()[each.step].is_skipped)
        parameter.unequal = {rank.PathAt(slot), rank.rank, *other};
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
    Entry& optimizer = optimizers_[step].entry;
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
                optimizers_[parameter.step].entry.stack};
    for (const auto& [path, tensor] : parameter.tensors | std::views::reverse)
      entry.members.push_back({path, tensor.first, tensor.second.Finish(*whole_)});
    const Id id = AddEntry(entry);
    if (parameter.unequal) unequal_[id] = *parameter.unequal;
    for (const Id slot : whole_->SlotsOf(id)) {
      const std::string& path = whole_->PathAt(slot);
      const TensorSum& sum = parameter.tensors.at(path).second;
      if (const auto checksum = sum.Checksum(); checksum && whole_->IsMeasuredAt(slot))
        checksums_[slot] = *checksum;
      if (const auto& ranks = sum.ranks_with_other_bits())
        unequal_weights_[slot] = {path, ranks->first, ranks->second};
    }
  }

  Id AddEntry(const Entry& entry) {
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
    return id;
  }

  std::unique_ptr<Dump> whole_ = std::make_unique<Dump>();
  std::int64_t rank_count_ = 0;
  std::int64_t world_size_ = 1;
  std::vector<Entry> leading_entries_;  // These come before the optimizers' entries.
  std::vector<Optimizer> optimizers_;
  std::map<std::uint32_t, PartialNorm> partial_norms_;  // The key is the number of the entry.
  std::vector<Stage> stages_;
  std::map<Key, Parameter> parameters_;
  std::map<Id, UnequalReplicas> unequal_;
  std::map<Id, std::uint64_t> checksums_;
  std::map<Id, UnequalReplicas> unequal_weights_;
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
