#include "client/cluster/cluster_view.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <string>
#include <vector>

namespace tensortap {
namespace {

using Texts = std::vector<std::string>;

struct Rank {
  std::int64_t step;
  double seconds_in_step = 0;
  std::uint64_t calls = 0;
};

JobView Assess(const std::vector<Rank>& ranks, double seconds_per_step) {
  v1::StatusReply reply;
  for (const Rank& rank : ranks) {
    v1::ProcessStatus& process = *reply.add_processes();
    process.set_rank(reply.processes_size() - 1);
    process.set_state(v1::ProcessStatus::STATE_RECORDING);
    process.set_step(rank.step);
    process.set_seconds_per_step(seconds_per_step);
    process.set_seconds_in_step(rank.seconds_in_step);
    process.set_calls_in_step(rank.calls);
  }
  return ClusterView::Merge({{.name = "node", .reply = reply}}).jobs.at(0);
}

Texts Stragglers(const JobView& job) {
  Texts reasons;
  reasons.reserve(job.ranks.size());
  for (const RankView& rank : job.ranks) reasons.push_back(rank.straggling);
  return reasons;
}

TEST_CASE("Ranks in lockstep are no stragglers, even if steps are quicker than the survey") {
  CHECK(Stragglers(Assess({{7}, {8}, {8}}, 2)) == Texts{"", "", ""});
  CHECK(Stragglers(Assess({{700}, {730}, {750}}, 0.001)) == Texts{"", "", ""});
}

TEST_CASE("A rank is a straggler if it is far behind, or has been behind for long") {
  CHECK(Stragglers(Assess({{5}, {8}, {8}}, 2)) == Texts{"3 steps behind", "", ""});
  CHECK(Stragglers(Assess({{7, 60}, {8, 58}}, 2)) == Texts{"1 step behind", ""});
}

TEST_CASE("In a job that hangs, the rank with the fewest calls is the straggler") {
  const JobView hung = Assess({{8, 60, 500}, {8, 60, 120}, {8, 59, 500}}, 2);
  CHECK(Stragglers(hung) == Texts{"", "380 calls behind", ""});
  CHECK(hung.stalled_seconds == 59);

  const JobView running = Assess({{8, 1, 500}, {8, 1, 120}, {8, 1, 500}}, 2);
  CHECK(Stragglers(running) == Texts{"", "", ""});
  CHECK(running.stalled_seconds == 0);
}

}  // namespace
}  // namespace tensortap
