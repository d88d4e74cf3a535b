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

}  // namespace

absl::StatusOr<std::vector<DumpedStep>> FindDumpedSteps(const Folder& root) {
  const absl::StatusOr<std::vector<std::string>> names = root.List();
  if (!names.ok()) return names.status();
  std::vector<DumpedStep> steps;
  for (const std::string& name : *names) {
    if (!IsNumbered(name, "step")) continue;
    const absl::StatusOr<Folder> step = root.OpenFolder(name);
    absl::StatusOr<std::vector<std::string>> ranks = step.ok() ? step->List() : step.status();
    if (!ranks.ok()) continue;
    const bool has_others =
        std::erase_if(*ranks, [&](const auto& rank) { return !IsDumpedRank(*step, rank); }) != 0;
    if (ranks->empty()) continue;
    steps.push_back({name, has_others ? *std::move(ranks) : std::vector<std::string>()});
  }
  return steps;
}

absl::Status MoveDumpedStep(const DumpedStep& step, const Folder& root, const Folder& target) {
  if (step.ranks.empty()) return root.Move(step.name, target, step.name);
  const absl::StatusOr<Folder> from = root.OpenFolder(step.name);
  if (!from.ok()) return from.status();
  const absl::StatusOr<Folder> to = target.MakeNewFolder(step.name);
  if (!to.ok()) return to.status();
  for (const std::string& rank : step.ranks) {
    if (absl::Status status = from->Move(rank, *to, rank); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace tensortap
