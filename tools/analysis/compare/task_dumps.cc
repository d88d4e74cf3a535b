#include "tools/analysis/compare/task_dumps.h"

#include <algorithm>
#include <future>

#include "absl/strings/str_cat.h"
#include "common/formats/tensor/tensor_file.h"
#include "tools/analysis/dumps/merged_ranks.h"

namespace tensortap::analysis {
namespace {

// msprobe's dumps have no sketches or counts of NaN, so this computes them from the tensor files.
void SketchTensorFiles(Dump& dump) {
  for (Id slot = 0; !dump.files.empty() && slot < dump.slots.size(); ++slot) {
    if (dump.ValueAt(slot).has(Value::kHasCounts) || dump.FileAt(slot).empty()) continue;
    const absl::StatusOr<TensorFile> file = TensorFile::Open(dump.PathOfFileAt(slot));
    if (!file.ok() || file->is_empty() || file->shape() != dump.FormAt(slot).shape) continue;
    const Statistics statistics = file->Describe();
    Value value = dump.ValueAt(slot);
    if (value.has(Value::kHasMean)) value.mean = statistics.mean;
    if (value.has(Value::kHasNorm) && !file->shape().empty()) value.norm = statistics.norm;
    value.nans = static_cast<std::uint32_t>(std::min<std::uint64_t>(statistics.nan_count, kNone));
    value.infinities =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(statistics.inf_count, kNone));
    value.flags |= Value::kHasCounts;
    value.Pack(std::to_array(statistics.sketch));
    dump.slots[slot].value = dump.AddValue(value);
  }
}

absl::StatusOr<WholeState> ReadSide(const std::vector<Source>& sources, Task::Part part,
                                    const OnBytes& on_bytes) {
  if (part == Task::Part::kWholeState) return ReadWholeState(sources, on_bytes);
  auto dump = part == Task::Part::kModel ? MergeRanks(sources, on_bytes)
                                         : ReadDump(sources.front(), on_bytes);
  if (!dump.ok()) return dump.status();
  SketchTensorFiles(**dump);
  return WholeState{.dump = *std::move(dump)};
}

absl::StatusOr<Baseline> ReadBaseline(const Run& run, const Dump& good, const Task& task,
                                      const OnBytes& on_bytes) {
  std::vector<Source> sources = run.names_step ? run.sources : run.RanksOf(good.step);
  if (task.dumps.good.size() == 1 && !run.names_rank)
    std::erase_if(sources, [&](const Source& source) { return source.rank != good.rank; });
  if (sources.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The baseline \"", run.path, "\" has no step ", good.step, " of rank ", good.rank,
        ". Dump it with the good run's config, or choose with --step and --rank."));
  }
  const auto second = ReadSide(sources, task.part, on_bytes);
  if (!second.ok()) return second.status();
  return Baseline(good, *second->dump);
}

}  // namespace

absl::StatusOr<TaskDumps> TaskDumps::Read(const Task& task, const ComparisonOptions& options) {
  auto reading = std::async(std::launch::async,
                            [&] { return ReadSide(task.dumps.good, task.part, options.on_bytes); });
  auto bad = ReadSide(task.dumps.bad, task.part, options.on_bytes);
  auto good = reading.get();
  if (!good.ok()) return good.status();
  if (!bad.ok()) return bad.status();
  Reconciliation reconciliation = Reconcile(*good, *bad, options.mapping);
  auto baseline = options.baseline
                      ? ReadBaseline(*options.baseline, *good->dump, task, options.on_bytes)
                      : Baseline();
  if (!baseline.ok()) return baseline.status();
  return TaskDumps{.good = std::move(good->dump),
                   .bad = std::move(bad->dump),
                   .baseline = *std::move(baseline),
                   .judge_options = {options.strictness, task.part == Task::Part::kModel},
                   .reconciliation = std::move(reconciliation)};
}

}  // namespace tensortap::analysis
