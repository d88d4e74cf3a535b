#include "daemon/sinks/earlier_run.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "daemon/journal/journal.h"

namespace tensortap {
namespace {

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
    return HoldsOnlyNumbered(rank, "Net", "");  // MindSpore's own layout.
  }
  return IsTimeFolderName(name) && HoldsOnlyNumbered(rank, name, "step_");
}

}  // namespace

bool IsTimeFolderName(std::string_view name) { return name.size() == 14 && IsNumbered(name, ""); }

absl::StatusOr<std::vector<DumpedStep>> FindDumpedSteps(const Folder& root) {
  const absl::StatusOr<std::vector<std::string>> names = root.List();
  if (!names.ok()) return names.status();
  std::vector<DumpedStep> steps;
  for (const std::string& name : *names) {
    if (IsProbedRank(root, name)) steps.push_back({name, {}});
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

absl::Status MoveDumpedStep(const DumpedStep& step, const Folder& root, const Folder& target) {
  if (step.parts.empty()) return root.Move(step.name, target, step.name);
  const absl::StatusOr<Folder> from = root.OpenFolder(step.name);
  if (!from.ok()) return from.status();
  const absl::StatusOr<Folder> to = target.MakeNewFolder(step.name);
  if (!to.ok()) return to.status();
  for (const std::string& part : step.parts) {
    if (absl::Status status = from->Move(part, *to, part); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace tensortap
