#include "tools/analysis/nan/blind_spots.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"
#include "common/formats/manifest/stored_manifest.h"
#include "proto/abi/lack_kinds.h"
#include "tools/analysis/dumps/coverage.h"

namespace tensortap::analysis {
namespace {

std::string At(const std::string& where) {
  return where.empty() ? "" : absl::StrCat(" at ", where);
}

// Returns whether the line `where`, such as "train.py:7", clips gradients. Clipping changes only
// the gradients, which the optimizer then reads either in recorded calls or in unseen work of its
// own.
bool ClipsGradients(const Dump& dump, const std::string& where) {
  const std::size_t colon = where.rfind(':');
  if (colon == std::string::npos) return false;
  const std::string place =
      absl::StrCat(where.substr(0, colon), ", line ", where.substr(colon + 1), ",");
  return std::ranges::any_of(dump.stacks, [&](const std::vector<Id>& stack) {
    const auto has = [&](std::string_view part) {
      return std::ranges::any_of(
          stack, [&](Id frame) { return absl::StrContains(dump.strings[frame], part); });
    };
    return has("/torch/nn/utils/clip_grad.py") && has(place);
  });
}

// A checksum or a mean alone does not show whether a tensor is finite.
bool HasOnlyOtherStatistics(const Dump& dump) {
  bool has_others = !dump.files.empty();
  for (const Value& value : dump.values) {
    if (value.has(Value::kHasExtremes) || value.has(Value::kHasCounts)) return false;
    has_others |= value.flags != 0;
  }
  return has_others;
}

}  // namespace

void BlindSpots::Add(const Dump& dump) {
  const auto check = dump.manifest == nullptr ? std::nullopt : dump.manifest->overflow_check;
  // With the task overflow_check, a step without records is clean if its calls were checked.
  if (dump.record_count == 0 && (!check || check->calls_checked == 0)) {
    gaps_.push_back(absl::StrCat(dump.file, " has no records."));
    return;
  }
  if (dump.task == "overflow_check" && !check) {
    gaps_.push_back(absl::StrCat(dump.file,
                                 " does not say whether recording ended at `overflow_nums`. Record "
                                 "the run again with this version of tensortap."));
  }
  if (HasOnlyOtherStatistics(dump)) {
    gaps_.push_back(absl::StrCat(
        dump.file, " has no statistic that would show a NaN. Record the maximum and the minimum."));
  }
  // A weight that has become NaN stays so, and this step would show it.
  last_updates_.erase(dump.rank);
  if (dump.manifest != nullptr) AddUnseenWork(dump);
}

void BlindSpots::AddUnseenWork(const Dump& dump) {
  const bool shows_updates = !TrainingState(dump).parameters().empty();
  for (const auto& [what, where] : dump.manifest->unseen) {
    const UnseenKind kind = KindOfUnseen(what);
    if (kind == UnseenKind::kBulkOperators && !shows_updates && !ClipsGradients(dump, where)) {
      last_updates_[dump.rank] = {.step = dump.step, .where = where};
    } else if (MayHideResults(what, dump)) {
      opaque_work_[absl::StrCat(At(where), ": ", what)].Add(dump.step);
    }
  }
}

std::vector<std::string> BlindSpots::Gaps() const {
  std::vector<std::string> gaps = gaps_;
  for (const auto& [work, steps] : opaque_work_) {
    gaps.push_back(absl::StrCat("In ", steps.Name("step"),
                                ", a NaN could be in work that ran unseen", work,
                                " To search that work, run it eagerly while you record."));
  }
  std::map<std::string, NumberRanges> updates;
  for (const auto& [rank, update] : last_updates_) updates[update.where].Add(update.step);
  for (const auto& [where, steps] : updates) {
    gaps.push_back(absl::StrCat(
        "In ", steps.Name("step"), ", foreach or fused operators ran unseen", At(where),
        ", and no later step shows the weights that they wrote. To search that update too, create "
        "the optimizer with foreach=False and without fused=True."));
  }
  return gaps;
}

}  // namespace tensortap::analysis
