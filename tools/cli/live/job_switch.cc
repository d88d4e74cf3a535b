#include "tools/cli/live/job_switch.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <random>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/rpc/fan_out.h"

namespace tensortap {
namespace {

constexpr int kAttempts = 6;
// The first attempt picks a step this far in the future, to leave time for arming every rank. Each
// time a rank has already passed the chosen step, the next attempt looks further ahead.
constexpr double kFirstLeadSeconds = 0.1;
// This is added to the user's timeout, because a daemon may be waiting for its links or its disk.
constexpr std::chrono::seconds kExtraDaemonTime(2);

// Collects all nodes' answers to one phase of the switch, which is either arming or deciding.
struct Answers {
  std::vector<std::int64_t> in_time;
  std::vector<std::int64_t> late;
  // Maps each error message to the ranks that gave it.
  std::map<std::string, std::vector<std::int64_t>> errors;
  std::int64_t latest_step = 0;
  v1::Config config;
  std::set<std::string> warnings;

  [[nodiscard]] std::vector<std::string> Failures() {
    std::vector<std::string> sentences;
    for (auto& [error, ranks] : errors) {
      std::ranges::sort(ranks);
      sentences.push_back(absl::StrCat("rank ", FormatRanges(ranks), ": ", error));
    }
    return sentences;
  }
};

class Switcher {
 public:
  Switcher(const Cluster& cluster, const ClusterView& view, const JobView& job,
           std::chrono::milliseconds timeout)
      : job_(job.name), timeout_(timeout + kExtraDaemonTime) {
    std::map<std::string_view, std::vector<std::int64_t>> ranks_by_node;
    for (const RankView& rank : job.ranks) {
      if (!rank.has_left()) ranks_by_node[view.nodes[rank.node].name].push_back(rank.status.rank());
    }
    std::vector<absl::StatusOr<Channel>> channels = cluster.Connect();
    for (std::size_t node = 0; node < channels.size(); ++node) {
      auto ranks = ranks_by_node.extract(cluster.nodes()[node].name);
      if (ranks.empty()) continue;
      channels_.push_back(std::move(channels[node]));
      ranks_.push_back(std::move(ranks.mapped()));
    }
  }

  Answers Arm(const SwitchRequest& request, std::int64_t first_step) {
    std::random_device entropy;
    id_ = std::uniform_int_distribution<std::uint64_t>(1)(entropy);
    v1::ArmRequest arm;
    arm.set_id(id_);
    arm.set_job(job_);
    *arm.mutable_change() = request.change;
    arm.set_first_step(first_step);
    arm.set_step_count(request.step_count);
    return Gather(AskAll(channels_, arm, timeout_));
  }

  [[nodiscard]] Answers Decide(bool commit) const {
    v1::DecideRequest decide;
    decide.set_id(id_);
    decide.set_job(job_);
    decide.set_commit(commit);
    return Gather(AskAll(channels_, decide, timeout_));
  }

 private:
  [[nodiscard]] Answers Gather(const Replies<v1::SwitchReply>& replies) const {
    Answers answers;
    for (std::size_t node = 0; node < replies.size(); ++node) {
      std::set<std::int64_t> unanswered(ranks_[node].begin(), ranks_[node].end());
      const v1::SwitchReply reply = replies[node].value_or(v1::SwitchReply());
      for (const v1::SwitchReply::Process& process : reply.processes()) {
        unanswered.erase(process.rank());
        if (!process.error().empty()) {
          answers.errors[process.error()].push_back(process.rank());
          continue;
        }
        (process.in_time() ? answers.in_time : answers.late).push_back(process.rank());
        answers.latest_step = std::max(answers.latest_step, process.current_step());
        answers.config = process.config();
        answers.warnings.insert(process.warnings().begin(), process.warnings().end());
      }
      const std::string why(replies[node].ok() ? "The process is no longer attached."
                                               : replies[node].status().message());
      for (const std::int64_t rank : unanswered) answers.errors[why].push_back(rank);
    }
    std::ranges::sort(answers.in_time);
    return answers;
  }

  const std::string job_;
  const std::chrono::milliseconds timeout_;
  std::vector<absl::StatusOr<Channel>> channels_;
  // ranks_[i] lists the ranks behind channels_[i].
  std::vector<std::vector<std::int64_t>> ranks_;
  std::uint64_t id_ = 0;
};

SwitchOutcome Commit(const Switcher& switcher, const Answers& armed, std::int64_t first_step) {
  Answers committed = switcher.Decide(/*commit=*/true);
  // If a rank failed in both phases, the error from arming is the real cause, so only that is kept.
  for (const auto& [error, ranks] : armed.errors) {
    for (auto& [later_error, later_ranks] : committed.errors) {
      for (const std::int64_t rank : ranks) std::erase(later_ranks, rank);
    }
    committed.errors[error] = ranks;
  }
  committed.errors
      ["The change arrived too late for the chosen step, so it takes effect at the next step."] =
      committed.late;
  std::erase_if(committed.errors, [](const auto& entry) { return entry.second.empty(); });
  return {.first_step = first_step,
          .ranks = committed.in_time,
          .config = armed.config,
          .warnings = {armed.warnings.begin(), armed.warnings.end()},
          .failures = committed.Failures()};
}

}  // namespace

absl::StatusOr<SwitchOutcome> SwitchJob(const Cluster& cluster, const ClusterView& view,
                                        const JobView& job, const SwitchRequest& request) {
  std::int64_t latest_step = 0;
  double steps_per_second = 0;
  for (const RankView& rank : job.ranks) {
    if (rank.has_left()) continue;
    latest_step = std::max(latest_step, rank.status.step());
    const double seconds = rank.status.seconds_per_step();
    if (seconds > 0) steps_per_second = std::max(steps_per_second, 1 / seconds);
  }
  // A jump in the step number looks like great speed, and the dump would then never come.
  constexpr double kMaxFirstLead = 1000;
  auto lead =
      static_cast<std::int64_t>(std::min(steps_per_second * kFirstLeadSeconds, kMaxFirstLead));

  Switcher switcher(cluster, view, job, request.timeout);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::int64_t first_step = latest_step + 1 + lead;
    Answers armed = switcher.Arm(request, first_step);
    if (!armed.errors.empty() &&
        (!request.is_partial || armed.in_time.size() + armed.late.size() == 0)) {
      std::ignore = switcher.Decide(/*commit=*/false);
      return absl::AbortedError(
          absl::StrCat(absl::StrJoin(armed.Failures(), "\n"), "\nNothing was changed."));
    }
    if (armed.late.empty()) return Commit(switcher, armed, first_step);
    std::ignore = switcher.Decide(/*commit=*/false);
    lead = std::max(2 * lead, 2 * (armed.latest_step - latest_step));
    latest_step = armed.latest_step;
  }
  return absl::AbortedError(absl::StrCat(
      "Could not switch all ranks at the same step: in each of ", kAttempts,
      " attempts, a rank had already passed the chosen step. Nothing was changed. Try again."));
}

}  // namespace tensortap
