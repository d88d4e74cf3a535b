#include "tools/cli/live/status_report.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/config/format_config.h"
#include "common/formats/reports/flight.h"
#include "tools/cli/ui/table.h"

namespace tensortap {
namespace {

using v1::ProcessStatus;

constexpr std::size_t kMaxCallBytes = 100;
constexpr std::size_t kMaxEndedJobs = 5;

std::string Duration(std::int64_t seconds) {
  if (seconds < 60) return absl::StrCat(seconds, "s");
  if (seconds < 3600) return absl::StrFormat("%dm%02ds", seconds / 60, seconds % 60);
  return absl::StrFormat("%dh%02dm", seconds / 3600, seconds / 60 % 60);
}

template <typename... Parts>
std::string Line(const Parts&... parts) {
  return EscapeControls(absl::StrCat(parts...)) + "\n";
}

std::string Pages(const std::vector<NodeReport>& nodes) {
  std::string text;
  for (const NodeReport& node : nodes) {
    if (node.reply.ok() && !node.reply->page_url().empty())
      text += Line("Live page: ", node.reply->page_url());
  }
  return text;
}

std::string Heading(const std::vector<NodeReport>& nodes) {
  if (nodes.size() == 1 && nodes.front().reply.ok()) {
    const v1::StatusReply& daemon = *nodes.front().reply;
    return Line("tensortapd ", daemon.version(), " at ", nodes.front().name, " (pid ", daemon.pid(),
                daemon.is_private() ? ", private" : "", ", up ", Duration(daemon.uptime_seconds()),
                ")");
  }
  std::map<std::string_view, std::vector<std::string_view>> by_error;
  std::size_t answered = 0;
  for (const NodeReport& node : nodes) {
    if (node.reply.ok()) {
      ++answered;
    } else {
      by_error[node.reply.status().message()].push_back(node.name);
    }
  }
  std::string text = Line(answered, " of ", Counted(nodes.size(), "node"), " answered.");
  for (const auto& [error, names] : by_error) {
    text += Line("! unreachable: ", absl::StrJoin(names, ", "), ": ", error);
  }
  return text;
}

bool NeedsAttention(const RankView& rank) {
  return !rank.status.problem().empty() || !rank.straggling.empty() ||
         rank.status.alerts().count() != 0 || rank.status.state() == ProcessStatus::STATE_DIED;
}

std::vector<std::string> Row(const RankView& rank) {
  const ProcessStatus& process = rank.status;
  const v1::Sighting& first = process.first_non_finite();
  return {process.has_rank() ? absl::StrCat(process.rank()) : "",
          absl::StrCat(process.trainer().pid()),
          absl::StrCat(process.step()),
          absl::StrCat(StateName(process), NeedsAttention(rank) ? "!" : ""),
          absl::StrCat(process.records_written()),
          absl::StrFormat("%.0f", process.records_per_second()),
          absl::StrCat(process.records_dropped()),
          absl::StrFormat("%.0f%%", process.ring_fill() * 100),
          Abbreviated(process.last_call(), kMaxCallBytes),
          process.has_first_non_finite() ? DescribeSighting(first) : ""};
}

// Describes the job's flight recorder. It uses the rank that has written most often, because that
// rank has seen every trigger.
std::string FlightNotes(const JobView& job) {
  const v1::FlightStatus* busiest = nullptr;
  std::uint64_t bytes = 0;
  for (const RankView& rank : job.ranks) {
    if (!rank.status.has_flight() || rank.has_left()) continue;
    const v1::FlightStatus& flight = rank.status.flight();
    bytes += flight.bytes_held();
    if (busiest == nullptr || flight.writes() > busiest->writes()) busiest = &flight;
  }
  if (busiest == nullptr) return "";
  return Line("The flight recorder holds ", Counted(busiest->steps_held(), "step"),
              absl::StrFormat(", in %.1f MiB.", static_cast<double>(bytes) / (1 << 20))) +
         (busiest->writes() == 0 ? "" : Line("! ", DescribeWrite(busiest->last_write())));
}

std::string Notes(const JobView& job) {
  std::string notes = FlightNotes(job);
  if (job.stalled_seconds > 0) {
    notes += Line("! No rank has begun a step for ",
                  Duration(static_cast<std::int64_t>(job.stalled_seconds)), ".");
  }
  if (!job.missing_ranks.empty())
    notes += Line("! Not attached here: rank ", job.missing_ranks, ".");
  for (const RankView& rank : job.ranks) {
    const ProcessStatus& process = rank.status;
    const std::string who = process.has_rank() ? absl::StrCat("! rank ", process.rank())
                                               : absl::StrCat("! pid ", process.trainer().pid());
    if (!rank.straggling.empty()) notes += Line(who, " is a straggler: ", rank.straggling, ".");
    if (!process.problem().empty()) notes += Line(who, ": ", process.problem());
    if (const v1::AlertStatus& alerts = process.alerts(); alerts.count() != 0) {
      notes +=
          Line(who, " has had ", Counted(alerts.count(), "alert"), ". First: ", alerts.first());
      if (alerts.latest() != alerts.first()) notes += Line("  Latest: ", alerts.latest());
    }
    if (process.has_first_nan() && !process.first_non_finite().is_nan()) {
      notes += Line(who, " then had a ", DescribeSighting(process.first_nan()));
    }
  }
  return notes;
}

std::string JobAsText(const JobView& job, const std::vector<NodeReport>& nodes) {
  constexpr Align kLeft = Align::kLeft;
  constexpr Align kRight = Align::kRight;
  std::vector<Column> columns = {{"RANK", kRight},     {"PID", kRight},
                                 {"STEP", kRight},     {"STATE", kLeft},
                                 {"RECORDS", kRight},  {"PER SEC", kRight},
                                 {"DROPPED", kRight},  {"RING", kRight},
                                 {"LAST CALL", kLeft}, {"FIRST NON-FINITE", kLeft}};
  if (nodes.size() > 1) columns.insert(columns.begin() + 1, {"NODE", kLeft});
  std::vector<std::vector<std::string>> rows;
  std::set<std::string> configs;
  for (const RankView& rank : job.ranks) {
    std::vector<std::string>& row = rows.emplace_back(Row(rank));
    if (nodes.size() > 1) row.insert(row.begin() + 1, nodes[rank.node].name);
    if (rank.has_left()) continue;
    configs.insert(absl::StrCat(TaskName(rank.status.task()), "/", LevelName(rank.status.level()),
                                " to ", rank.status.dump_path()));
  }
  return absl::StrCat(Line("Job ", job.name, ": ", Counted(job.world_size, "rank"), ", ",
                           absl::StrJoin(configs, "; ")),
                      FormatTable(columns, rows), Notes(job));
}

std::string EndedJobAsText(const JobView& job) {
  std::int64_t step = 0;
  std::uint64_t died = 0;
  for (const RankView& rank : job.ranks) {
    step = std::max(step, rank.status.step());
    if (rank.status.state() == ProcessStatus::STATE_DIED) ++died;
  }
  return Line("Job ", job.name, " ended in step ", step,
              died == 0 ? "" : absl::StrCat("; ", Counted(died, "process"), " died"), ".");
}

}  // namespace

std::string DescribeSighting(const v1::Sighting& sighting) {
  return absl::StrCat(sighting.is_nan() ? "NaN" : "Inf", " at step ", sighting.step(), ", ",
                      Abbreviated(sighting.call(), kMaxCallBytes));
}

std::string ViewAsText(const ClusterView& view) {
  std::string running;
  std::string ended;
  std::size_t ended_count = 0;
  for (const JobView& job : view.jobs) {
    if (!job.has_ended) {
      absl::StrAppend(&running, "\n", JobAsText(job, view.nodes));
    } else if (++ended_count <= kMaxEndedJobs) {
      ended += EndedJobAsText(job);
    }
  }
  if (ended_count > kMaxEndedJobs)
    ended += Line(ended_count - kMaxEndedJobs, " more jobs have ended.");
  const bool has_answer =
      std::ranges::any_of(view.nodes, [](auto& node) { return node.reply.ok(); });
  if (running.empty() && has_answer) running = "\nNo process is attached.\n";
  return absl::StrCat(Heading(view.nodes), Pages(view.nodes), running, ended.empty() ? "" : "\n",
                      ended);
}

}  // namespace tensortap
