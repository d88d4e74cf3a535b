#include "client/cluster/cluster_view.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

using v1::ProcessStatus;

// A step is overdue once it has taken kOverdueFactor times the usual time, and at least
// kMinOverdueSeconds.
constexpr double kOverdueFactor = 5;
constexpr double kMinOverdueSeconds = 5;
constexpr double kOverdueFirstStepSeconds = 300;

// The nodes' answers may be this far apart in time.
constexpr double kSkewSeconds = 0.1;
constexpr double kSkewSecondsPerNode = 0.003;

template <typename Get>
auto UpperMedian(const std::vector<RankView*>& ranks, Get get) {
  std::vector<decltype(get(ranks.front()->status))> values;
  values.reserve(ranks.size());
  for (const RankView* rank : ranks) values.push_back(get(rank->status));
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

void AppendRange(std::int64_t first, std::int64_t last, std::string& out) {
  if (first > last) return;
  absl::StrAppend(&out, out.empty() ? "" : ",", first);
  if (last > first) absl::StrAppend(&out, "-", last);
}

// Ranks in lockstep are up to a step apart, and seem further apart if steps are quick. A rank that
// hangs holds the others up in its own step, and can be recognised by having made fewer calls.
void MarkStragglers(JobView& job, const std::vector<RankView*>& ranks, double skew_seconds) {
  const double usual = UpperMedian(ranks, [](auto& status) { return status.seconds_per_step(); });
  const std::int64_t step = UpperMedian(ranks, [](auto& status) { return status.step(); });
  const std::uint64_t calls =
      UpperMedian(ranks, [](auto& status) { return status.calls_in_step(); });
  const double overdue =
      usual > 0 ? std::max(kOverdueFactor * usual, kMinOverdueSeconds) : kOverdueFirstStepSeconds;
  const double slack = 1 + (usual > 0 ? std::floor(skew_seconds / usual) : 0);

  job.stalled_seconds = ranks.front()->status.seconds_in_step();
  for (RankView* rank : ranks) {
    const ProcessStatus& status = rank->status;
    const std::int64_t behind = step - status.step();
    const bool is_overdue = status.seconds_in_step() > overdue;
    job.stalled_seconds = std::min(job.stalled_seconds, status.seconds_in_step());
    if (static_cast<double>(behind) > slack || (behind > 0 && is_overdue)) {
      rank->straggling = absl::StrCat(behind, behind == 1 ? " step" : " steps", " behind");
    } else if (behind == 0 && is_overdue && status.state() == ProcessStatus::STATE_RECORDING &&
               status.calls_in_step() < calls) {
      rank->straggling = absl::StrCat(calls - status.calls_in_step(), " calls behind");
    }
  }
  if (job.stalled_seconds <= overdue) job.stalled_seconds = 0;
}

void Assess(JobView& job, double skew_seconds) {
  // Of a rank's processes that have left, only the last is shown, and only until the rank is back.
  std::set<std::int32_t> shown;
  for (const RankView& rank : job.ranks) {
    if (!rank.has_left()) shown.insert(rank.status.rank());
  }
  std::ranges::reverse(job.ranks);
  std::erase_if(job.ranks, [&shown](const RankView& rank) {
    return rank.has_left() && !shown.insert(rank.status.rank()).second;
  });
  std::ranges::sort(job.ranks, {}, [](const RankView& rank) {
    return std::tuple(rank.status.rank(), rank.node, rank.status.trainer().pid());
  });

  std::vector<RankView*> live;
  for (RankView& rank : job.ranks) {
    if (rank.has_left()) continue;
    live.push_back(&rank);
    job.world_size = std::max(job.world_size, rank.status.world_size());
  }
  job.has_ended = live.empty();
  if (job.has_ended) {
    job.world_size = job.ranks.front().status.world_size();
    return;
  }
  std::int64_t next = 0;
  for (const RankView* rank : live) {
    AppendRange(next, std::int64_t{rank->status.rank()} - 1, job.missing_ranks);
    next = std::int64_t{rank->status.rank()} + 1;
  }
  AppendRange(next, job.world_size - 1, job.missing_ranks);
  MarkStragglers(job, live, skew_seconds);
}

}  // namespace

ClusterView ClusterView::Merge(std::vector<NodeReport> reports) {
  ClusterView view;
  std::set<std::uint64_t> instances;
  std::map<std::string, std::vector<RankView>> jobs;
  for (NodeReport& report : reports) {
    if (report.reply.ok()) {
      if (!instances.insert(report.reply->instance()).second) continue;
      for (auto* processes :
           {report.reply->mutable_departed(), report.reply->mutable_processes()}) {
        for (ProcessStatus& process : *processes) {
          std::vector<RankView>& ranks = jobs[process.job()];
          ranks.push_back({.node = view.nodes.size(), .status = std::move(process)});
        }
        processes->Clear();
      }
    }
    view.nodes.push_back(std::move(report));
  }
  for (auto& [name, ranks] : jobs) {
    view.jobs.push_back({.name = name, .ranks = std::move(ranks)});
    Assess(view.jobs.back(),
           kSkewSeconds + (kSkewSecondsPerNode * static_cast<double>(reports.size())));
  }
  return view;
}

std::string_view StateName(const ProcessStatus& process) {
  constexpr std::string_view kNames[] = {"idle",      "recording", "attaching",
                                         "finishing", "exited",    "died"};
  static_assert(std::size(kNames) == ProcessStatus::State_ARRAYSIZE);
  return ProcessStatus::State_IsValid(process.state()) ? kNames[process.state()] : "unknown";
}

std::string FormatRanges(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] <= numbers[last] + 1) ++last;
    AppendRange(numbers[first], numbers[last], text);
  }
  return text;
}

}  // namespace tensortap
