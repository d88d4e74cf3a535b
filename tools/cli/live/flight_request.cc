#include "tools/cli/live/flight_request.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/rpc/fan_out.h"
#include "common/base/user_text.h"
#include "common/formats/json/json_document.h"
#include "common/formats/reports/flight.h"
#include "tools/cli/ui/command.h"

namespace tensortap {
namespace {

constexpr std::chrono::seconds kWriteTimeout(20);

// Ranks with the same message are printed on one line.
using RanksByText = std::map<std::string, std::vector<std::int64_t>>;

std::string Lines(RanksByText& groups, const JobView& job) {
  std::string lines;
  for (auto& [text, ranks] : groups) {
    std::ranges::sort(ranks);
    const std::string who =
        job.ranks.front().status.has_rank() ? ", rank " + FormatRanges(ranks) : "";
    lines += EscapeControls(absl::StrCat("Job ", job.name, who, ": ", text)) + "\n";
  }
  return lines;
}

std::string DescribeSteps(const v1::FlightWrite& write) {
  std::vector<std::int64_t> steps(write.steps().begin(), write.steps().end());
  std::ranges::sort(steps);
  return absl::StrCat("wrote step", steps.size() == 1 ? " " : "s ", FormatRanges(steps), " to ",
                      write.dump_path());
}

}  // namespace

int RequestFlight(const Cluster& cluster, const JobView& job, std::uint32_t steps, bool as_json) {
  if (std::ranges::none_of(job.ranks, [](auto& rank) { return rank.status.has_flight(); })) {
    return Fail(absl::FailedPreconditionError(
        absl::StrCat("Job ", job.name,
                     " holds no past steps, because its task is not flight. Use --next to record "
                     "future steps, or start holding steps with "
                     "`tensortap set --task flight --on`.")));
  }
  v1::WriteFlightRequest request;
  request.set_job(job.name);
  request.set_last_steps(steps);
  *request.mutable_cause() = NewFlightCause(v1::FlightCause::KIND_REQUEST, "someone asked for it");
  const Replies<v1::WriteFlightReply> replies = AskAll(cluster.Connect(), request, kWriteTimeout);

  RanksByText written;
  RanksByText failed;
  std::vector<std::string> objects;
  // Answers are keyed by rank, because one daemon may be listed under two names and answer twice.
  std::map<std::int64_t, const v1::FlightWrite*> answers;
  for (const auto& reply : replies) {
    if (!reply.ok()) continue;
    for (const v1::FlightWrite& write : reply->writes()) answers[write.rank()] = &write;
  }
  for (const auto& [rank, write] : answers) {
    if (!write->steps().empty()) written[DescribeSteps(*write)].push_back(rank);
    if (!write->error().empty()) failed[write->error()].push_back(rank);
    objects.push_back(WriteAsJson(*write, job.name));
  }
  const auto refusal = std::ranges::find_if(
      replies, [](auto& reply) { return !reply.ok() && !absl::IsNotFound(reply.status()); });
  for (const RankView& rank : job.ranks) {
    if (rank.has_left() || answers.contains(rank.status.rank())) continue;
    failed[refusal == replies.end() ? "The process is no longer attached."
                                    : std::string(refusal->status().message())]
        .push_back(rank.status.rank());
  }
  if (as_json) {
    std::cout << R"({"job": )" << QuoteJson(job.name) << R"(, "writes": [)"
              << absl::StrJoin(objects, ", ") << "]}\n";
  } else {
    std::cout << Lines(written, job);
  }
  Warn(Lines(failed, job));
  if (written.empty() && failed.empty())
    Warn("No step has been recorded yet, so none was written.");
  return failed.empty() && !written.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace tensortap
