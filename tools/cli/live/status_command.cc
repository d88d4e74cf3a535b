#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cluster/cluster_view.h"
#include "client/cluster/view_json.h"
#include "tools/cli/live/node_flags.h"
#include "tools/cli/live/status_report.h"
#include "tools/cli/ui/commands.h"

namespace tensortap {
namespace {

constexpr double kMinInterval = 0.05;
constexpr double kMaxInterval = 86400;
constexpr std::int64_t kMaxHistory = 256;

struct StatusFlags {
  NodeFlags nodes;
  std::string job;
  bool json = false;
  std::int64_t history = 0;
  double interval = 1;
  std::int64_t count = 0;

  std::vector<Argument> AppendTo(std::vector<Argument> own) {
    own.push_back({.name = "--job",
                   .help = "Show only the job with this name",
                   .value = &job,
                   .value_name = "NAME"});
    return nodes.AppendTo(std::move(own));
  }

  [[nodiscard]] ClusterView Query(const Cluster& cluster) const {
    const auto steps =
        static_cast<std::uint32_t>(std::clamp<std::int64_t>(history, 0, kMaxHistory));
    ClusterView view = ClusterView::Merge(cluster.Survey(steps, nodes.timeout()));
    if (job.empty()) return view;
    const auto is_other = [this](const JobView& each) { return each.name != job; };
    if (!view.jobs.empty() && std::ranges::all_of(view.jobs, is_other)) {
      Warn(absl::StrCat("No job is named \"", job, "\". Leave out --job to list all jobs."));
    }
    std::erase_if(view.jobs, is_other);
    return view;
  }
};

int ShowStatus(const StatusFlags& flags) {
  const absl::StatusOr<Cluster> cluster = flags.nodes.Open();
  if (!cluster.ok()) return Fail(cluster.status());
  if (flags.history != 0 && !flags.json) Warn("--history has no effect without --json.");
  const ClusterView view = flags.Query(*cluster);
  if (const NodeReport& only = view.nodes.front();
      flags.nodes.is_local() && view.nodes.size() == 1 && !only.reply.ok()) {
    return Fail(flags.nodes.Explain(only.name, only.reply.status()));
  }
  std::cout << (flags.json ? ViewAsJson(view, 2) : ViewAsText(view));
  const bool is_whole = std::ranges::all_of(view.nodes, [](auto& node) { return node.reply.ok(); });
  return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

// Returns text that redraws the screen in place, without wrapping. If the lines don't all fit,
// those without a warning are dropped first.
std::string AsFrame(const std::string& text) {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  lines.pop_back();
  const std::size_t room = std::max(size.ws_row == 0 ? 24 : int{size.ws_row}, 4) - 2;
  if (const std::size_t all = lines.size(); all > room + 1) {
    for (std::size_t at = all; at-- > 0 && lines.size() > room;) {
      if (!absl::StrContains(lines[at], '!'))
        lines.erase(lines.begin() + static_cast<std::ptrdiff_t>(at));
    }
    lines.resize(room);
    lines.push_back(
        absl::StrCat(all - room, " lines don't fit. Run `tensortap status` to see them all."));
  }
  std::string frame = "\x1b[?7l\x1b[H";
  for (const std::string& line : lines) absl::StrAppend(&frame, "\x1b[K", line, "\n");
  return frame + "\x1b[J\x1b[?7h";
}

int Watch(const StatusFlags& flags) {
  if (std::isnan(flags.interval) || flags.interval < kMinInterval ||
      flags.interval > kMaxInterval) {
    return FailUsage("--interval is ", flags.interval, ". Give a number of seconds from ",
                     kMinInterval, " to ", kMaxInterval, ".");
  }
  absl::StatusOr<Cluster> cluster = flags.nodes.Open();
  const bool redraws = isatty(STDOUT_FILENO) != 0;
  for (std::int64_t shown = 1;; ++shown) {
    // Private daemons come and go with their jobs.
    if (shown > 1 && flags.nodes.is_local()) cluster = flags.nodes.Open();
    if (!cluster.ok()) return Fail(cluster.status());
    const ClusterView view = flags.Query(*cluster);
    if (flags.json) {
      std::cout << ViewAsJson(view, -1);
    } else {
      std::cout << (redraws ? AsFrame(ViewAsText(view)) : ViewAsText(view) + "\n");
    }
    if (!std::cout.flush() || shown == flags.count) return EXIT_SUCCESS;
    std::this_thread::sleep_for(std::chrono::duration<double>(flags.interval));
  }
}

}  // namespace

Command StatusCommand() {
  const auto flags = std::make_shared<StatusFlags>();
  return {.name = "status",
          .help = "Show the running jobs and the state of each rank, on one node or many",
          .arguments = flags->AppendTo(
              {{.name = "--json", .help = "Print the status as JSON", .value = &flags->json},
               {.name = "--history",
                .help = "With --json, add a summary of each of the last N recorded steps",
                .value = &flags->history,
                .value_name = "N"}}),
          .run = [flags] { return ShowStatus(*flags); }};
}

Command WatchCommand() {
  const auto flags = std::make_shared<StatusFlags>();
  return {.name = "watch",
          .help = "Show the status of the running jobs, and keep it up to date",
          .arguments = flags->AppendTo({{.name = "--interval",
                                         .help = "The time between updates. Default: 1",
                                         .value = &flags->interval,
                                         .value_name = "SECONDS"},
                                        {.name = "--count",
                                         .help = "Exit after this many updates",
                                         .value = &flags->count,
                                         .value_name = "N"},
                                        {.name = "--json",
                                         .help = "Print each update as one line of JSON",
                                         .value = &flags->json}}),
          .run = [flags] { return Watch(*flags); }};
}

}  // namespace tensortap
