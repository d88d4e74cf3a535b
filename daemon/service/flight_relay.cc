#include "daemon/service/flight_relay.h"

#include <algorithm>
#include <cstddef>
#include <future>
#include <iterator>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "client/rpc/fan_out.h"
#include "common/formats/reports/flight.h"
#include "daemon/service/log.h"

namespace tensortap {
namespace {

// A link whose trainer has died waits 20 s for its last events. These two timeouts run at the same
// time, so each may use most of that.
constexpr std::chrono::seconds kWriteTimeout(12);
constexpr std::chrono::seconds kPeerTimeout(15);
constexpr std::chrono::seconds kStepTimeout(10);
constexpr std::chrono::milliseconds kStepPoll(20);
constexpr std::chrono::seconds kDuplicateWindow(10);
constexpr std::size_t kMaxCauseBytes = 16 << 10;

// Waits for the step with the NaN or infinity to end, so that the user's command finds that step
// complete.
void AwaitEndOfStep(const Attachment& origin, const v1::FlightCause& cause) {
  if (cause.kind() != v1::FlightCause::KIND_NAN && cause.kind() != v1::FlightCause::KIND_INFINITY) {
    return;
  }
  const auto deadline = std::chrono::steady_clock::now() + kStepTimeout;
  while (origin.producer() != nullptr && std::chrono::steady_clock::now() < deadline) {
    const v1::ProcessStatus status = origin.Describe(1);
    if (!status.history().empty() && status.history(0).step() >= cause.step()) return;
    std::this_thread::sleep_for(kStepPoll);
  }
}

}  // namespace

void FlightRelay::Broadcast(Attachment& origin, v1::FlightWrite write) {
  if (origin.is_monitor()) {
    HandToRecorder(origin, write.cause());
    return;
  }
  v1::WriteFlightRequest request;
  request.set_job(origin.Describe(0).job());
  *request.mutable_cause() = write.cause();
  const bool is_new = RecordIfNew(request.job(), write.cause());
  LogWarning("flight", DescribeWrite(write),
             {{"job", request.job()}, {"kind", std::string(KindName(write.cause().kind()))}});
  std::future<std::string> peers = std::async([&] { return AskPeers(request); });
  const v1::WriteFlightReply here = WriteHere(request);
  std::string& error = *write.mutable_error();
  for (const v1::FlightWrite& other : here.writes()) {
    if (error.empty() && !other.error().empty() && other.rank() != write.rank()) {
      error = absl::StrCat("On rank ", other.rank(), ": ", other.error());
    }
  }
  const std::string of_peers = peers.get();
  absl::StrAppend(&error, error.empty() || of_peers.empty() ? "" : " ", of_peers);
  if (!is_new) return;
  AwaitEndOfStep(origin, write.cause());
  origin.outbox().PostFlightWrite(std::move(write));
}

void FlightRelay::HandToRecorder(Attachment& monitor, const v1::FlightCause& cause) {
  for (const std::shared_ptr<Attachment>& each : registry_.OfJob(monitor.Describe(0).job())) {
    Producer* const producer = each->producer();
    if (producer == nullptr || each->is_monitor() ||
        !IsSameProcess(each->trainer(), monitor.trainer())) {
      continue;
    }
    Broadcast(*each, producer->WriteFlight(cause, 0).get());
    return;
  }
  monitor.outbox().PostNotice(
      "`alert.flight` does nothing, because this process doesn't run the task flight. To get a "
      "dump on an alert, run that task beside the monitor.");
}

absl::StatusOr<v1::WriteFlightReply> FlightRelay::Serve(const v1::WriteFlightRequest& request) {
  if (request.cause().ByteSizeLong() > kMaxCauseBytes) {
    return absl::InvalidArgumentError(
        "The reason given for writing the flight recorder's steps is over 16 KiB. Shorten its "
        "text.");
  }
  v1::WriteFlightRequest own = request;
  if (own.cause().id() == 0) {
    *own.mutable_cause() = NewFlightCause(v1::FlightCause::KIND_REQUEST, "someone asked for it");
  }
  const std::vector<std::shared_ptr<Attachment>> attachments = registry_.OfJob(own.job());
  if (attachments.empty()) return absl::NotFoundError("No process of that job is attached.");
  RecordIfNew(own.job(), own.cause());
  v1::WriteFlightReply reply = WriteHere(own);
  if (own.cause().kind() != v1::FlightCause::KIND_REQUEST) return reply;
  for (const v1::FlightWrite& write : reply.writes()) {
    if (write.rank() != 0 || write.steps().empty()) continue;
    for (const std::shared_ptr<Attachment>& attachment : attachments) {
      if (attachment->Describe(0).rank() != 0) continue;
      attachment->outbox().PostFlightWrite(write);
      return reply;
    }
  }
  return reply;
}

bool FlightRelay::RecordIfNew(const std::string& job, const v1::FlightCause& cause) {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(mutex_);
  std::erase_if(last_events_,
                [now](auto& entry) { return now - entry.second.time > kDuplicateWindow; });
  const auto last = last_events_.find(job);
  if (last != last_events_.end() && last->second.cause.kind() == cause.kind() &&
      last->second.cause.rank() != cause.rank()) {
    return false;
  }
  last_events_[job] = {.cause = cause, .time = now};
  return true;
}

v1::WriteFlightReply FlightRelay::WriteHere(const v1::WriteFlightRequest& request) const {
  std::vector<std::pair<std::shared_ptr<Attachment>, std::future<v1::FlightWrite>>> asked;
  for (std::shared_ptr<Attachment>& attachment : registry_.OfJob(request.job())) {
    if (Producer* const producer = attachment->producer()) {
      asked.emplace_back(std::move(attachment),
                         producer->WriteFlight(request.cause(), request.last_steps()));
    }
  }
  v1::WriteFlightReply reply;
  const Clock::time_point deadline = Clock::now() + kWriteTimeout;
  for (auto& [attachment, result] : asked) {
    v1::FlightWrite& write = *reply.add_writes();
    if (result.wait_until(deadline) == std::future_status::ready) {
      write = result.get();
      continue;
    }
    *write.mutable_cause() = request.cause();
    if (const v1::ProcessStatus status = attachment->Describe(0); status.has_rank()) {
      write.set_rank(status.rank());
    }
    write.set_error(
        "The flight recorder's steps are still being written, because the disk is slow.");
  }
  return reply;
}

std::string FlightRelay::AskPeers(const v1::WriteFlightRequest& request) const {
  std::vector<Node> nodes;
  for (std::string& socket : own_socket_.FindRunning()) {
    if (socket != own_socket_.rpc()) nodes.push_back({std::move(socket), std::nullopt});
  }
  const absl::StatusOr<Cluster> neighbours = Cluster::Of(nodes, {});
  if (!neighbours.ok()) return std::string(neighbours.status().message());
  std::vector<absl::StatusOr<Channel>> channels = neighbours->Connect();
  if (peers_) {
    nodes.insert(nodes.end(), peers_->nodes().begin(), peers_->nodes().end());
    std::ranges::move(peers_->Connect(), std::back_inserter(channels));
  }
  if (nodes.empty()) return "";
  const Replies<v1::WriteFlightReply> replies = AskAll(channels, request, kPeerTimeout);
  std::string first;
  std::size_t failures = 0;
  for (std::size_t index = 0; index < replies.size(); ++index) {
    const absl::Status& status = replies[index].status();
    // A node that doesn't have the job needs nothing written.
    if (status.ok() || absl::IsNotFound(status)) continue;
    const std::string why = absl::StrCat(nodes[index].name, ": ", status.message());
    LogWarning("flight",
               absl::StrCat("A peer was not told to write its flight recorders' steps: ", why),
               {{"job", request.job()}});
    if (++failures == 1) first = why;
  }
  return failures == 0 ? ""
                       : absl::StrCat(
                             "Some daemons could not be asked to write their ranks' steps. Peers "
                             "that were not told: ",
                             failures, ". ", first);
}

}  // namespace tensortap
