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
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/link/job_id.h"
#include "client/link/rendezvous.h"
#include "client/link/trainer.h"
#include "client/rpc/daemon_client.h"
#include "proto/config/read_config.h"
#include "proto/config/user_text.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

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

class Link {
 public:
  explicit Link(const Trainer& trainer) : trainer_(trainer) {}

  // Returns only if the daemon accepts.
  void Attach(const std::string& framework, const v1::Config& config) {
    const Deadline deadline = Clock::now() + timeout_;
    const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate();
    if (!paths.ok()) GiveUpOnDaemon(paths.status());
    socket_ = paths->rpc();
    absl::StatusOr<Rendezvous> met = MeetDaemon(*paths, kLinkRingFd, deadline);
    if (!met.ok()) GiveUpOnDaemon(met.status());
    lease_ = std::move(met->lease);

    call_ = AttachCall::Start(std::move(met->rpc), Request(framework, config, met->token),
                              {.on_notice = Say, .on_lost = [this](bool done) { OnLost(done); }});
    const absl::Status accepted = call_->AwaitAccepted(deadline);
    if (absl::IsInvalidArgument(accepted)) GiveUp(LinkOutcome::kRefused, accepted.message());
    if (!accepted.ok()) {
      GiveUpOnDaemon(
          {accepted.code(), absl::StrCat("The daemon at ", socket_,
                                         " didn't take this process: ", accepted.message())});
    }
  }

  // Waits for the last files for as long as the daemon shows progress.
  void Finish() {
    call_->SayTrainerIsGone();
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
  [[nodiscard]] v1::AttachRequest Request(const std::string& framework, const v1::Config& config,
                                          RingToken token) const {
    v1::AttachRequest request;
    *request.mutable_config() = config;
    request.set_ring_token(token);
    v1::Trainer& trainer = *request.mutable_trainer();
    trainer.set_framework(EscapeControls(framework));
    trainer.set_pid(trainer_.pid());
    trainer.set_job(Abbreviated(FindJobId(), kMaxJobBytes));
    for (const std::string& word : trainer_.CommandLine()) trainer.add_command_line(word);
    return request;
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
  std::unique_ptr<AttachCall> call_;
};

}  // namespace

void RunLink(const LinkArguments& arguments) {
  const absl::StatusOr<Trainer> trainer = Trainer::FromInheritedDescriptors();
  if (!trainer.ok()) {
    Say(trainer.status().message());
    GiveUp(LinkOutcome::kUnavailable, trainer.status().message());
  }
  const absl::StatusOr<CheckedConfig> checked =
      ReadConfig(arguments.config_path, arguments.overrides);
  if (!checked.ok()) GiveUp(LinkOutcome::kRefused, checked.status().message());

  Link link(*trainer);
  link.Attach(arguments.framework, checked->config);
  Trainer::Reply(LinkOutcome::kAttached, absl::StrJoin(checked->warnings, "\n"));
  trainer->AwaitDeparture();
  link.Finish();
  _exit(EXIT_SUCCESS);
}

}  // namespace tensortap
