#include "client/link/link.h"

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/link/gate_orders.h"
#include "client/link/job_id.h"
#include "client/link/rendezvous.h"
#include "client/link/ring_pump.h"
#include "client/link/trainer.h"
#include "client/rpc/attach_call.h"
#include "proto/config/gate_compiler.h"
#include "proto/config/read_config.h"
#include "proto/config/user_text.h"
#include "proto/gate_board.h"
#include "proto/launcher_rank.h"
#include "proto/ring_signals.h"
#include "proto/rpc/run_report.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr char kRemoteVariable[] = "TENSORTAP_REMOTE";
constexpr char kTransportVariable[] = "TENSORTAP_TRANSPORT";
constexpr char kTimeoutVariable[] = "TENSORTAP_LINK_TIMEOUT";
constexpr milliseconds kDefaultTimeout = std::chrono::seconds(20);
constexpr double kMaxTimeoutSeconds = 3600;
// Even if the daemon keeps making progress.
constexpr std::chrono::minutes kMaxFinishTime(10);
constexpr std::size_t kMaxJobBytes = 256;

// One write, so that the lines of ranks that share a terminal don't mingle.
void Say(std::string_view line) {
  std::fputs(absl::StrCat("tensortap: ", EscapeControls(line), "\n").c_str(), stderr);
}

// Skips destructors: gRPC's take time, and the trainer is waiting for this process to end.
[[noreturn]] void GiveUp(LinkOutcome outcome, std::string_view text) {
  Trainer::Reply(outcome, text);
  _exit(EXIT_FAILURE);
}

milliseconds ReadTimeout() {
  const std::string text = EnvironmentValue(kTimeoutVariable);
  if (text.empty()) return kDefaultTimeout;
  if (double seconds = 0;
      absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds <= kMaxTimeoutSeconds) {
    return std::chrono::ceil<milliseconds>(std::chrono::duration<double>(seconds));
  }
  Say(absl::StrFormat("%s=%s is ignored. Give a number of seconds, above 0 and up to %g.",
                      kTimeoutVariable, text, kMaxTimeoutSeconds));
  return kDefaultTimeout;
}

bool IsStreamingForced() {
  const std::string transport = EnvironmentValue(kTransportVariable);
  if (absl::EqualsIgnoreCase(transport, "grpc")) return true;
  if (!transport.empty() && !absl::EqualsIgnoreCase(transport, "auto")) {
    Say(absl::StrCat(kTransportVariable, "=", transport, " is ignored. Give auto or grpc."));
  }
  return false;
}

class Link {
 public:
  explicit Link(const Trainer& trainer) : trainer_(trainer) {}

  // Returns only if the daemon accepts.
  void Attach(const std::string& framework, const v1::Config& config) {
    const Deadline deadline = Clock::now() + timeout_;
    v1::AttachRequest::Open request = Request(framework, config);
    const std::string remote = EnvironmentValue(kRemoteVariable);
    absl::StatusOr<Channel> channel =
        remote.empty() ? MeetLocally(request, deadline) : DialRemote(remote);
    if (!channel.ok()) GiveUpOnDaemon(channel.status());
    const bool is_streamed = request.has_streamed_capacity();
    if (is_streamed) PublishGate(config);

    call_ = AttachCall::Start(*std::move(channel), std::move(request),
                              {.on_event = [this](const v1::AttachEvent& event,
                                                  AttachCall& call) { OnEvent(event, call); },
                               .on_lost = [this](bool finished) { OnLost(finished); }});
    const absl::Status accepted = call_->AwaitAccepted(deadline);
    if (absl::IsInvalidArgument(accepted)) GiveUp(LinkOutcome::kRefused, accepted.message());
    if (!accepted.ok()) {
      GiveUpOnDaemon(
          {accepted.code(), absl::StrCat("The daemon at ", socket_,
                                         " didn't take this process: ", accepted.message())});
    }
    if (is_streamed) pump_ = std::make_unique<RingPump>(trainer_.ring(), *call_);
  }

  // Waits for the last files for as long as the daemon shows progress.
  void Finish() {
    if (pump_ != nullptr) {
      pump_->Finish();
    } else {
      call_->SayTrainerIsGone();
    }
    const Deadline deadline = Clock::now() + kMaxFinishTime;
    std::uint32_t progress = trainer_.DaemonProgress();
    while (!call_->AwaitEnd(timeout_)) {
      const std::uint32_t before = std::exchange(progress, trainer_.DaemonProgress());
      if (progress == before || Clock::now() > deadline) {
        Say(absl::StrCat(
            "The daemon at ", socket_,
            " hasn't written this process's last files. They will appear if it goes on."));
        return;
      }
    }
  }

 private:
  // For a streamed ring, until a token takes that place.
  [[nodiscard]] v1::AttachRequest::Open Request(const std::string& framework,
                                                const v1::Config& config) const {
    v1::AttachRequest::Open request;
    *request.mutable_config() = config;
    request.set_streamed_capacity(trainer_.ring().capacity);
    request.set_ring_abi_version(trainer_.ring().abi_version);
    v1::Trainer& trainer = *request.mutable_trainer();
    trainer.set_framework(EscapeControls(framework));
    trainer.set_pid(trainer_.pid());
    trainer.set_host(ThisHostName());
    trainer.set_job(Abbreviated(FindJobId(), kMaxJobBytes));
    trainer.set_group(Abbreviated(FindGroup(trainer_.pid()), kMaxJobBytes));
    const IdentityRecord identity = FindLauncherRank();
    if (identity.rank != kNoRank) trainer.set_rank(identity.rank);
    trainer.set_world_size(identity.world_size);
    for (const std::string& word : trainer_.CommandLine()) trainer.add_command_line(word);
    return request;
  }

  absl::StatusOr<Channel> MeetLocally(v1::AttachRequest::Open& request, Deadline deadline) {
    const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate();
    if (!paths.ok()) return paths.status();
    socket_ = paths->rpc();
    absl::StatusOr<Rendezvous> met = MeetDaemon(*paths, kLinkRingFd, deadline);
    if (!met.ok()) return met.status();
    lease_ = std::move(met->lease);
    if (met->token && !IsStreamingForced()) request.set_ring_token(*met->token);
    return ChannelOver(std::move(met->rpc));
  }

  absl::StatusOr<Channel> DialRemote(const std::string& remote) {
    const absl::StatusOr<Address> address = Address::Parse(remote, kDefaultRpcPort);
    const absl::StatusOr<Dialer> dialer = Dialer::Create(CredentialFiles::FromEnvironment());
    absl::Status status = address.status();
    status.Update(dialer.status());
    absl::StatusOr<Channel> channel = status.ok() ? dialer->Dial(*address) : status;
    if (!channel.ok()) {
      GiveUp(LinkOutcome::kRefused, EscapeControls(absl::StrCat(kRemoteVariable, " can't be used: ",
                                                                channel.status().message())));
    }
    socket_ = address->ToString();
    return channel;
  }

  void PublishGate(const v1::Config& config) const {
    const absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(config);
    if (!gate.ok()) GiveUp(LinkOutcome::kRefused, gate.status().message());
    PublishFirstGate(trainer_.ring(), **gate);
    AnnounceConsumerState(trainer_.ring(), ConsumerState::kAttached);
  }

  void OnEvent(const v1::AttachEvent& event, AttachCall& call) const {
    if (event.has_notice()) Say(event.notice());
    if (event.has_progress()) ApplyProgress(event.progress(), trainer_.ring());
    if (event.has_finished()) AppendToRunReport(report_.get(), event.finished().last_status());
    if (event.has_order()) {
      v1::AttachRequest answer;
      *answer.mutable_receipt() = Obey(event.order(), trainer_.ring());
      call.Send(answer);
    }
  }

  [[noreturn]] void GiveUpOnDaemon(const absl::Status& why) const {
    trainer_.MarkRingUnread();
    if (!absl::IsDeadlineExceeded(why))
      GiveUp(LinkOutcome::kUnavailable, EscapeControls(why.message()));
    GiveUp(
        LinkOutcome::kUnavailable,
        absl::StrFormat("The daemon at %s didn't answer within %g s. It may be stopped, or held up "
                        "by the disk of dump_path. Restart it, or raise %s.",
                        EscapeControls(socket_), std::chrono::duration<double>(timeout_).count(),
                        kTimeoutVariable));
  }

  void OnLost(bool finished) const {
    trainer_.MarkRingUnread();
    Say(absl::StrCat("The daemon at ", socket_,
                     finished ? " was stopped, and has written what it had."
                              : " died, so the files of the current step may be missing.",
                     " Process ", trainer_.pid(), " goes on, but nothing more is recorded."));
  }

  const Trainer& trainer_;
  const milliseconds timeout_ = ReadTimeout();
  std::string socket_;
  UniqueFd lease_;
  const UniqueFd report_ = JoinRunReport();
  std::unique_ptr<AttachCall> call_;
  std::unique_ptr<RingPump> pump_;
};

}  // namespace

void RunLink(const LinkArguments& arguments) {
  const absl::StatusOr<Trainer> trainer = Trainer::FromInheritedDescriptors();
  if (!trainer.ok()) {
    Say(trainer.status().message());
    GiveUp(LinkOutcome::kUnavailable, trainer.status().message());
  }
  absl::StatusOr<CheckedConfig> checked = ReadConfig(arguments.config_path, arguments.overrides);
  if (!checked.ok()) GiveUp(LinkOutcome::kRefused, checked.status().message());
  checked->config.set_idle(arguments.idle);

  Link link(*trainer);
  link.Attach(arguments.framework, checked->config);
  Trainer::Reply(LinkOutcome::kAttached, absl::StrJoin(checked->warnings, "\n"));
  trainer->AwaitDeparture();
  link.Finish();
  _exit(EXIT_SUCCESS);
}

}  // namespace tensortap
