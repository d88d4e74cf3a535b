#include "tools/analysis/compare/layouts.h"

#include <algorithm>
#include <vector>

#include "common/formats/dump/reader/training_state.h"
#include "common/formats/manifest/stored_manifest.h"

namespace tensortap::analysis {
namespace {

using Shapes = std::vector<std::vector<std::int64_t>>;

// Returns the shapes of what the model is given in its first training call.
Shapes BatchShapesOf(const Dump& dump) {
  Shapes shapes;
  for (const auto [entry, is_end] : dump.events) {
    if (EntryKindOf(dump, entry) != EntryKind::kInput || dump.calls[entry].mode != Mode::kTraining)
      continue;
    for (const Id slot : dump.SlotsOf(entry)) {
      if (dump.IsTensorAt(slot)) shapes.push_back(dump.FormAt(slot).shape);
    }
    break;
  }
  std::ranges::sort(shapes);
  return shapes;
}

Shapes WeightShapesOf(const Dump& dump, const TrainingState& state) {
  Shapes shapes;
  for (const ParameterState& parameter : state.parameters()) {
    if (parameter.weight != kNone) shapes.push_back(dump.FormAt(parameter.weight).shape);
  }
  std::ranges::sort(shapes);
  return shapes;
}

std::int64_t WorldSizeOf(const Dump& dump) {
  return dump.manifest == nullptr ? 1 : dump.manifest->world_size.value_or(1);
}

bool HasShardsInCalls(const Dump& dump) {
  const auto entries = EntriesOf(dump);
  const Id end = entries.empty() ? kNone : dump.calls[entries.front()].first_slot;
  return std::ranges::any_of(dump.shards, [&](const auto& shard) { return shard.first < end; });
}

}  // namespace

Layouts Layouts::Of(const Dump& good, const Dump& bad, bool have_one_rank_count) {
  const TrainingState good_state(good);
  const TrainingState bad_state(bad);
  Layouts layouts;
  layouts.have_parameters = !good_state.parameters().empty() && !bad_state.parameters().empty();
  const bool have_one_batch = BatchShapesOf(good) == BatchShapesOf(bad);
  const bool have_one_count = good_state.losses().size() == bad_state.losses().size();
  const std::int64_t most_ranks = std::max(WorldSizeOf(good), WorldSizeOf(bad));
  // Jobs of one size may merely have been recorded on different ranks.
  const bool have_one_size = most_ranks > 1 && WorldSizeOf(good) == WorldSizeOf(bad);
  if (!have_one_rank_count && (!have_one_size || good.rank != bad.rank)) {
    layouts.have_alike_calls = (HasShardsInCalls(good) || HasShardsInCalls(bad)) &&
                               (!layouts.have_parameters || (have_one_batch && have_one_count));
    layouts.differ = layouts.have_parameters || layouts.have_alike_calls;
    layouts.are_incomparable = !layouts.differ && !have_one_batch;
    return layouts;
  }
  if (!layouts.have_parameters) return layouts;
  const bool have_one_weight = WeightShapesOf(good, good_state) == WeightShapesOf(bad, bad_state);
  layouts.differ =
      most_ranks > 1 ? !have_one_batch || !have_one_weight : !have_one_batch && !have_one_count;
  return layouts;
}

}  // namespace tensortap::analysis
