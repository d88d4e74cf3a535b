#include "tools/analysis/show/listing.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/flow/place.h"
#include "tools/analysis/show/state_listing.h"

namespace tensortap::analysis {
namespace {

Cell Count(std::uint64_t count) { return static_cast<std::int64_t>(count); }

bool GivesNonFinite(const Dump& dump, Id call) {
  return std::ranges::any_of(dump.SlotsOf(call), [&](Id slot) {
    return dump.IsOutputAt(slot) && dump.IsTensorAt(slot) && !dump.ValueAt(slot).is_finite();
  });
}

void ListSummary(const Dump& dump, const RowFilter&, const RowSink& sink) {
  std::uint64_t modules = 0;
  std::uint64_t gradients = 0;
  std::uint64_t non_finite = 0;
  for (Id call = 0; call < dump.record_count; ++call) {
    modules += dump.calls[call].is_module ? 1 : 0;
    gradients += dump.calls[call].is_gradient() ? 1 : 0;
    non_finite += GivesNonFinite(dump, call) ? 1 : 0;
  }
  const std::vector<std::string> gaps = GapsOf(dump);
  const StateSummary state = SummariseState(dump);
  sink({dump.step, dump.rank, dump.framework, dump.task, dump.level, Count(dump.record_count),
        Count(modules), Count(gradients), Count(non_finite), state.loss, state.gradient_norm,
        state.update_norm, state.skipped,
        gaps.empty() ? "whole" : absl::StrCat("incomplete: ", gaps.front())});
}

struct Module {
  bool is_placed = false;
  std::uint64_t calls = 0;
  std::uint64_t non_finite = 0;
  Cell output_norm;
  Cell gradient_norm;
  std::vector<Id> children;  // Each child is identified by its stem.
};

void KeepLargestNorm(const Dump& dump, Id call, Role role, Cell& largest) {
  for (const Id slot : dump.SlotsOf(call)) {
    if (dump.slots[slot].role != role || !dump.ValueAt(slot).has(Value::kHasNorm)) continue;
    const double norm = std::abs(dump.ValueAt(slot).norm);
    const double* const known = std::get_if<double>(&largest);
    if (known == nullptr || std::isnan(norm) || norm > *known) largest = norm;
  }
}

// Returns the stem of the nearest enclosing module other than the call's own, or kNone.
Id StemAround(const Dump& dump, const Call& call, const absl::flat_hash_map<Id, Module>& modules) {
  for (Id above = call.parent; above != kNone; above = dump.calls[above].parent) {
    const Id stem = dump.calls[above].stem;
    if (stem != call.stem && modules.contains(stem)) return stem;
  }
  return kNone;
}

absl::flat_hash_map<Id, Module> GatherModules(const Dump& dump) {
  absl::flat_hash_map<Id, Module> modules = {{kNone, {}}};
  // In a compiled graph, a cell's record may begin after its children's.
  for (const Call& call : dump.calls) {
    if (call.is_module && call.is_recorded) modules.try_emplace(call.stem);
  }
  for (const auto [id, is_end] : dump.events) {
    const Call& call = dump.calls[id];
    if (is_end || !call.is_module) continue;
    if (!std::exchange(modules[call.stem].is_placed, true)) {
      modules[StemAround(dump, call, modules)].children.push_back(call.stem);
    }
    Module& module = modules[call.stem];
    module.calls += call.phase == Phase::kForward ? 1 : 0;
    module.non_finite += GivesNonFinite(dump, id) ? 1 : 0;
    if (call.phase == Phase::kForward) KeepLargestNorm(dump, id, Role::kOutput, module.output_norm);
    if (call.phase == Phase::kBackward)
      KeepLargestNorm(dump, id, Role::kInput, module.gradient_norm);
  }
  return modules;
}

void ListModules(const Dump& dump, const RowFilter& filter, const RowSink& sink) {
  const absl::flat_hash_map<Id, Module> modules = GatherModules(dump);
  std::vector<std::pair<Id, std::int64_t>> waiting = {{kNone, -1}};
  while (!waiting.empty()) {
    const auto [stem, depth] = waiting.back();
    waiting.pop_back();
    const Module& module = modules.at(stem);
    for (const Id child : std::views::reverse(module.children))
      waiting.emplace_back(child, depth + 1);
    if (stem == kNone || !filter.FitsName(dump.strings[stem])) continue;
    if (!sink({dump.step, dump.rank, depth, std::string(ModulePathOf(dump.strings[stem])),
               std::string(ModuleClassOf(dump.strings[stem])), Count(module.calls),
               module.output_norm, module.gradient_norm, Count(module.non_finite)})) {
      return;
    }
  }
}

// Returns a text such as "Torch.split.0.forward[2]". The first result's index is left out.
Cell ProducersOf(const Dump& dump, Id slot) {
  std::vector<std::string> names;
  for (const auto [call, result] : dump.EdgesAt(slot)) {
    const auto index = std::ranges::count_if(dump.SlotsOf(call), [&](Id at) {
      return result != kNone && at < result && dump.IsOutputAt(at) && dump.IsTensorAt(at);
    });
    names.push_back(
        absl::StrCat(dump.NameOf(call), index == 0 ? "" : absl::StrCat("[", index, "]")));
  }
  return TextOrNothing(absl::StrJoin(names, " + "));
}

Cell MarksOf(const Dump& dump, Id slot) {
  std::vector<std::string_view> marks;
  if (dump.slots[slot].is_view) marks.emplace_back("view");
  if (dump.slots[slot].is_unwritten && dump.has_recorded_edges) marks.emplace_back("unwritten");
  if (!dump.EdgesAt(slot).empty() && !dump.has_recorded_edges) marks.emplace_back("inferred");
  return TextOrNothing(absl::StrJoin(marks, " "));
}

Cell BufferModuleOf(const Dump& dump, Id slot) {
  const auto buffer = dump.buffers.find(slot);
  return buffer == dump.buffers.end() || buffer->second.module == kNone
             ? Cell()
             : dump.strings[buffer->second.module];
}

void ListTensors(const Dump& dump, const RowFilter& filter, const RowSink& sink) {
  for (const auto [call, is_end] : dump.events) {
    const std::string name = dump.NameOf(call);
    if (!filter.FitsName(name)) continue;
    for (const Id slot : dump.SlotsOf(call)) {
      if (dump.IsOutputAt(slot) != is_end || !filter.Fits(dump, call, slot)) continue;
      const Value& value = dump.ValueAt(slot);
      const auto when = [&](Value::Flag flag, Cell cell) {
        return value.has(flag) ? std::move(cell) : Cell();
      };
      const std::optional<Frame> frame = SourceOf(dump, call, slot);
      if (!sink({dump.step, dump.rank, name, dump.PathAt(slot),
                 std::string(absl::StripPrefix(dump.FormAt(slot).dtype, "torch.")),
                 dump.FormAt(slot).ShapeText(), value.has_max() ? Cell(value.max) : Cell(),
                 value.has_min() ? Cell(value.min) : Cell(), when(Value::kHasMean, value.mean),
                 when(Value::kHasNorm, value.norm), when(Value::kHasCounts, Count(value.nans)),
                 when(Value::kHasCounts, Count(value.infinities)), MicroBatchOf(dump.calls[call]),
                 TextOrNothing(NameOf(dump.calls[call].mode)), ProducersOf(dump, slot),
                 MarksOf(dump, slot), BufferModuleOf(dump, slot),
                 frame ? Cell(absl::StrCat(frame->file, ":", frame->line)) : Cell()})) {
        return;
      }
    }
  }
}

}  // namespace

Listing SummaryListing() {
  return {{"step", "rank", "framework", "task", "level", "records", "modules", "gradients",
           "nonfinite", "loss", "gradient_norm", "update_norm", "skipped", "state"},
          ListSummary,
          {"loss", "gradient_norm", "update_norm", "skipped"}};
}

Listing ModuleListing() {
  return {{"step", "rank", "depth", "module", "class", "calls", "output_norm", "gradient_norm",
           "nonfinite"},
          ListModules};
}

Listing TensorListing() {
  return {{"step", "rank", "name", "slot", "dtype", "shape", "max", "min", "mean", "norm", "nan",
           "inf", "micro_batch", "mode", "from", "marks", "module", "source"},
          ListTensors,
          {"micro_batch", "mode", "from", "marks", "module"}};
}

}  // namespace tensortap::analysis
