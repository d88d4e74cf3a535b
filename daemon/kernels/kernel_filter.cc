#include "daemon/kernels/kernel_filter.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "daemon/calls/filter_hints.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxSeenBytes = std::size_t{1} << 20;

}  // namespace

KernelFilter::KernelFilter(const v1::Config& config)
    : reports_unmatched_(config.task() != v1::Config::TASK_OVERFLOW_CHECK) {
  if (config.level() != v1::Config::LEVEL_L2) return;
  const auto compile = [](const auto& texts, std::vector<Entry>& entries) {
    for (const std::string& text : texts) {
      absl::StatusOr<KernelPattern> pattern = KernelPattern::Compile(text);
      if (pattern.ok() && ClassifyKernelEntry(text) != KernelEntryKind::kApi) {
        entries.push_back({.pattern = *std::move(pattern)});
      }
    }
  };
  compile(config.list(), list_);
  compile(config.tensor_list(), tensor_list_);
}

bool KernelFilter::MayKeep(const KernelName& kernel) {
  if (!announced_ && seen_bytes_ < kMaxSeenBytes && !(list_.empty() && tensor_list_.empty())) {
    const auto [seen, is_new] = seen_.insert(absl::StrCat(kernel.name, " (", kernel.type, ")"));
    if (is_new) seen_bytes_ += seen->size();
    nearest_is_stale_ |= is_new;
  }
  return list_.empty() || std::ranges::any_of(list_, [&](const Entry& entry) {
           return entry.pattern.Matches(kernel);
         });
}

bool KernelFilter::Keeps(const KernelName& kernel) {
  return list_.empty() || MatchesAny(kernel, list_);
}

bool KernelFilter::SavesTensors(const KernelName& kernel) {
  return MatchesAny(kernel, tensor_list_);
}

bool KernelFilter::MatchesAny(const KernelName& kernel, std::vector<Entry>& entries) {
  bool found = false;
  for (Entry& entry : entries) {
    if ((found && entry.matched) || !entry.pattern.Matches(kernel)) continue;
    entry.matched = true;
    found = true;
  }
  return found;
}

std::vector<std::string> KernelFilter::Nearest(std::string_view entry) const {
  if (absl::ConsumePrefix(&entry, kRegexOpening)) entry.remove_suffix(1);
  NearestNames nearest(absl::StrReplaceAll(entry, {{".*", ""}, {"/", "_"}}), /*whole=*/false);
  for (const std::string& name : seen_) {
    if (!nearest.Consider(name)) break;
  }
  return nearest.names();
}

std::vector<UnmatchedFilter> KernelFilter::Unmatched() {
  std::vector<UnmatchedFilter> unmatched;
  const bool is_stale = std::exchange(nearest_is_stale_, false);
  const auto add = [&](std::string_view key, std::vector<Entry>& entries) {
    for (Entry& entry : entries) {
      if (entry.matched || !reports_unmatched_) continue;
      if (is_stale && unmatched.size() < kMaxEntriesWithHints) {
        entry.nearest = Nearest(entry.pattern.entry());
      }
      unmatched.push_back(
          {.key = std::string(key), .entry = entry.pattern.entry(), .nearest = entry.nearest});
    }
  };
  add("list", list_);
  add("tensor_list", tensor_list_);
  return unmatched;
}

void KernelFilter::Announce(Notices& notices) {
  if (std::exchange(announced_, true)) return;
  AnnounceUnmatched(
      Unmatched(), "kernel",
      "The runtime dumped none. To see the kernels' names, record a step without `list`.", notices);
  seen_.clear();
}

}  // namespace tensortap
