#include "daemon/output/earlier_run.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/journal/journal.h"
#include "common/formats/journal/unsynced_journal.h"
#include "common/formats/runs/run_folder.h"
#include "proto/abi/last_start.h"

namespace tensortap {
namespace {

// A step<N>, the rank_<R> of a kernel dump, or the gradient probe's rank<R>.
struct DumpedStep {
  std::string name;
  // These are the entries that belong to the dump. The list is empty if the whole folder does.
  std::vector<std::string> parts;
};

bool IsNumbered(std::string_view name, std::string_view prefix) {
  return absl::ConsumePrefix(&name, prefix) && std::ranges::all_of(name, absl::ascii_isdigit);
}

bool IsDumpFile(std::string_view name) {
  return name == "dump.json" || name == "debug.json" || name == kJournalFileName;
}

bool IsDumpedRank(const Folder& step, const std::string& name) {
  if (!IsNumbered(name, "rank") && !IsNumbered(name, "proc")) return false;
  const absl::StatusOr<Folder> rank = step.OpenFolder(name);
  const absl::StatusOr<std::vector<std::string>> files = rank.ok() ? rank->List() : rank.status();
  return files.ok() && (files->empty() || std::ranges::any_of(*files, IsDumpFile));
}

bool IsProbedRank(const Folder& root, const std::string& name) {
  if (!IsNumbered(name, "rank")) return false;
  const absl::StatusOr<Folder> rank = root.OpenFolder(name);
  const absl::StatusOr<std::vector<std::string>> files = rank.ok() ? rank->List() : rank.status();
  return files.ok() && std::ranges::any_of(*files, [](const std::string& file) {
           return file.starts_with("grad_summary_");
         });
}

bool HoldsOnlyNumbered(const Folder& parent, const std::string& name, std::string_view prefix) {
  const absl::StatusOr<Folder> folder = parent.OpenFolder(name);
  const absl::StatusOr<std::vector<std::string>> parts =
      folder.ok() ? folder->List() : folder.status();
  return parts.ok() && !parts->empty() &&
         std::ranges::all_of(*parts, [&](const auto& part) { return IsNumbered(part, prefix); });
}

// Checkpoints are often kept in a rank_<R> too.
bool IsKernelRun(const Folder& rank, const std::string& name) {
  if (name == "Net" || name == "graphs" || name == "execution_order") {
    return HoldsOnlyNumbered(rank, "Net", "");  // This is MindSpore's own layout.
  }
  return IsTimeFolderName(name) && HoldsOnlyNumbered(rank, name, "step_");
}

bool MovesWhole(const Folder& root, const std::string& name) {
  if (name == kDivertedFolder || name == kStopNoteFolder) return root.OpenFolder(name).ok();
  // The journal of a step that had ended but was not yet synced belongs with that step.
  return name.starts_with(kUnsyncedJournalPrefix) || IsProbedRank(root, name);
}

absl::StatusOr<std::vector<DumpedStep>> FindDumpedSteps(const Folder& root) {
  const absl::StatusOr<std::vector<std::string>> names = root.List();
  if (!names.ok()) return names.status();
  std::vector<DumpedStep> steps;
  for (const std::string& name : *names) {
    if (MovesWhole(root, name)) steps.push_back({name, {}});
    const bool is_step = IsNumbered(name, "step");
    if (!is_step && !IsNumbered(name, "rank_")) continue;
    const absl::StatusOr<Folder> folder = root.OpenFolder(name);
    absl::StatusOr<std::vector<std::string>> parts = folder.ok() ? folder->List() : folder.status();
    if (!parts.ok()) continue;
    const bool has_others = std::erase_if(*parts, [&](const std::string& part) {
                              return is_step
                                         ? !IsDumpedRank(*folder, part) && !IsTimeFolderName(part)
                                         : !IsKernelRun(*folder, part);
                            }) != 0;
    if (parts->empty() || (is_step && std::ranges::all_of(*parts, IsTimeFolderName))) continue;
    steps.push_back({name, has_others ? *std::move(parts) : std::vector<std::string>()});
  }
  return steps;
}

// If the target has the name already, then another member has moved it, and whatever has that name
// in `from` now is the new run's. A rename never replaces a folder that holds files.
absl::Status MoveOnce(const std::string& name, const Folder& from, const Folder& to) {
  if (to.Has(name)) return absl::OkStatus();
  absl::Status status = from.Move(name, to, name);
  return absl::IsNotFound(status) || to.Has(name) ? absl::OkStatus() : status;
}

absl::Status MoveDumpedStep(const DumpedStep& step, const Folder& root, const Folder& target) {
  if (step.parts.empty()) return MoveOnce(step.name, root, target);
  const absl::StatusOr<Folder> from = root.OpenFolder(step.name);
  if (!from.ok()) return absl::IsNotFound(from.status()) ? absl::OkStatus() : from.status();
  const absl::StatusOr<Folder> to = target.OpenOrMakeFolder(step.name);
  if (!to.ok()) return to.status();
  for (const std::string& part : step.parts) {
    if (absl::Status status = MoveOnce(part, *from, *to); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status MoveAll(const std::vector<DumpedStep>& steps, const Folder& dump, std::uint32_t number,
                     const std::function<void()>& keep_alive) {
  absl::StatusOr<Folder> target = dump.OpenOrMakeFolder(kEarlierRunsFolder);
  if (target.ok()) target = target->OpenOrMakeFolder(absl::StrCat(number));
  if (!target.ok()) return target.status();
  for (const DumpedStep& step : steps) {
    if (absl::Status status = MoveDumpedStep(step, dump, *target); !status.ok()) return status;
    keep_alive();
  }
  return absl::OkStatus();
}

// Returns the entries of .tensortap-runs/ that describe the runs before `run`.
absl::StatusOr<DumpedStep> FindEarlierRecords(const Folder& dump, const RunFolder& run) {
  const absl::StatusOr<std::vector<std::uint32_t>> numbers = ListNumbers(dump, kRunsFolder);
  if (!numbers.ok()) return numbers.status();
  DumpedStep records{.name = kRunsFolder, .parts = {}};
  for (const std::uint32_t number : *numbers) {
    if (number < run.number()) records.parts.push_back(absl::StrCat(number));
  }
  return records;
}

}  // namespace

bool IsTimeFolderName(std::string_view name) { return name.size() == 14 && IsNumbered(name, ""); }

absl::Status MoveEarlierRunAside(const Folder& dump, const RunFolder& run, Notices& notices,
                                 const std::function<void()>& keep_alive) {
  if (run.record().diversion() != 0 || run.IsReady()) return absl::OkStatus();
  absl::StatusOr<std::vector<DumpedStep>> steps = FindDumpedSteps(dump);
  if (!steps.ok()) return steps.status();
  // No member writes before the run is ready. So if it still isn't, all that was found is old.
  if (run.IsReady()) return absl::OkStatus();
  const absl::StatusOr<DumpedStep> records = FindEarlierRecords(dump, run);
  if (!records.ok()) return records.status();

  const std::uint32_t number = run.record().earlier_run();
  if (!steps->empty()) {
    // The records go first, so that an old process that was only suspended follows at once.
    if (!records->parts.empty()) steps->insert(steps->begin(), *records);
    if (absl::Status status = MoveAll(*steps, dump, number, keep_alive); !status.ok())
      return status;
  } else if (const absl::StatusOr<Folder> all = dump.OpenFolder(kRunsFolder); all.ok()) {
    // The user has deleted the steps that these records describe.
    for (const std::string& name : records->parts) all->RemoveTree(name, keep_alive);
  }

  absl::Status marked = run.MarkReady();
  if (!marked.ok()) return absl::IsAlreadyExists(marked) ? absl::OkStatus() : marked;
  if (const absl::StatusOr<Folder> target = OpenNumbered(dump, kEarlierRunsFolder, number);
      target.ok()) {
    notices.Say(
        absl::StrCat("`dump_path` held an earlier run, which is now in ", target->path(), "."));
  }
  return absl::OkStatus();
}

}  // namespace tensortap
