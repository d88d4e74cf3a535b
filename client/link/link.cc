#include "client/link/link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/link/change_relay.h"
#include "client/link/daemon_connection.h"
#include "client/link/flight_alarm.h"
#include "client/link/gate_orders.h"
#include "client/link/job_id.h"
#include "client/link/ring_pump.h"
#include "client/link/stop_note.h"
#include "client/link/trainer.h"
#include "client/rpc/attach_call.h"
#include "common/base/user_text.h"
#include "common/config/gate_compiler.h"
#include "common/config/output_limits.h"
#include "common/config/read_config.h"
#include "common/formats/reports/run_report.h"
#include "common/host/enclosure.h"
#include "common/host/folder_id.h"
#include "common/libc/launcher_rank.h"
#include "proto/abi/gate_board.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr char kHowToRecover[] =
    "Run `tensortap recover` on the dump to write the step that was open.";
constexpr char kRemoteVariable[] = "TENSORTAP_REMOTE";
constexpr char kTransportVariable[] = "TENSORTAP_TRANSPORT";
constexpr char kTimeoutVariable[] = "TENSORTAP_LINK_TIMEOUT";
constexpr milliseconds kDefaultTimeout = std::chrono::seconds(20);
constexpr double kMaxTimeoutSeconds = 3600;
// The link stops waiting for the last files after this time, even if the daemon keeps making
// progress.
constexpr std::chrono::minutes kMaxFinishTime(10);
constexpr std::size_t kMaxJobBytes = 256;
constexpr int kMaxAttachAttempts = 4;
// A daemon's death counts as a crash loop if it had read no further than its predecessor and had
// lived less than kStableLifetime.
constexpr std::chrono::seconds kStableLifetime(10);
constexpr int kMaxCrashLoopDeaths = 10;
constexpr milliseconds kSuccessorPoll(50);

// The line is printed with one write, so that the lines of ranks that share a terminal don't
// mingle.
void PrintNotice(std::string_view line) {
  std::fputs(absl::StrCat("tensortap: ", EscapeControls(line), "\n").c_str(), stderr);
}

// Skips destructors, because gRPC's are slow and the trainer is waiting for this process to end.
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
  PrintNotice(absl::StrFormat("%s=%s is ignored. Give a number of seconds, above 0 and up to %g.",
                              kTimeoutVariable, text, kMaxTimeoutSeconds));
  return kDefaultTimeout;
}

bool IsStreamingForced() {
  const std::string transport = EnvironmentValue(kTransportVariable);
  if (absl::EqualsIgnoreCase(transport, "grpc")) return true;
  if (!transport.empty() && !absl::EqualsIgnoreCase(transport, "auto")) {
    PrintNotice(
        absl::StrCat(kTransportVariable, "=", transport, " is ignored. Give auto or grpc."));
  }
  return false;
}

OutputLimits ReadLimits() {
  const absl::StatusOr<OutputLimits> limits =
      OutputLimits::Parse(EnvironmentValue(kMaxBytesVariable), EnvironmentValue(kKeepStepsVariable),
                          EnvironmentValue(kMinFreeVariable));
  if (!limits.ok()) GiveUp(LinkOutcome::kRefused, EscapeControls(limits.status().message()));
  return *limits;
}

// The link has inherited the trainer's umask, which can be read only by setting it.
mode_t ReadUmask() {
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  umask(mask);
  return mask;
}

class Link {
 public:
  Link(const Trainer& trainer, const std::string& framework, const v1::Config& config,
       FlightAlarm& alarm, ChangeRelay& changes)
      : trainer_(trainer),
        alarm_(alarm),
        changes_(changes),
        request_(Request(framework, config)),
        orders_(trainer.ring(), config) {}

  // Returns only if the daemon accepts the trainer. Otherwise it ends the process.
  void Attach() {
    const Deadline deadline = Clock::now() + timeout_;
    const std::string& checker = request_.config().checker_address();
    const std::string remote = checker.empty() ? EnvironmentValue(kRemoteVariable) : checker;
    absl::Status accepted;
    for (int attempt = 0; attempt < kMaxAttachAttempts; ++attempt) {
      absl::StatusOr<Channel> channel =
          remote.empty() ? ConnectLocally(deadline) : DialRemote(remote);
      if (!channel.ok()) GiveUpOnDaemon(channel.status());
      if (is_streamed()) PublishGate(request_.config());
      accepted = Call(*std::move(channel), deadline);
      if (ShouldTryAgain(accepted)) continue;
      // A daemon may die or stop just as we connect, and then another attempt can succeed.
      if (!absl::IsUnavailable(accepted) || is_streamed() || trainer_.is_ring_unread()) break;
    }
    if (absl::IsInvalidArgument(accepted)) GiveUp(LinkOutcome::kRefused, accepted.message());
    if (!accepted.ok()) {
      GiveUpOnDaemon(
          {accepted.code(), absl::StrCat("The daemon at ", socket_,
                                         " didn't take this process: ", accepted.message())});
    }
    if (is_streamed()) pump_ = std::make_unique<RingPump>(trainer_.ring(), *call_);
  }

  // Returns once the trainer has gone and its last files are written, or never will be.
  void Serve() {
    while (true) {
      if (trainer_.AwaitDeparture(daemon_death_.get())) AwaitLastFiles();
      if (eventfd_t deaths = 0; eventfd_read(daemon_death_.get(), &deaths) != 0) return;
      if (!ReplaceDaemon()) break;
    }
    trainer_.MarkRingUnread();
    while (!trainer_.AwaitDeparture(-1)) {
    }
  }

 private:
  [[nodiscard]] bool is_streamed() const { return request_.has_streamed_capacity(); }
  [[nodiscard]] RingFiles files() const {
    return {.ring = kLinkRingFd, .replay_log = replay_log_.get()};
  }

  // Returns whether another attempt can get past a local daemon's refusal.
  bool ShouldTryAgain(const absl::Status& refusal) {
    if (!paths_) return false;
    if (absl::IsOutOfRange(refusal)) {
      UseSocket(paths_->Beside(enclosure_));
      may_start_daemon_ = true;
      return true;
    }
    // The script may have recreated its dump path between our look at that folder and the daemon's.
    return absl::IsInvalidArgument(refusal) &&
           !CheckSameFolder(request_.trainer().dump_folder(), "").ok();
  }

  void UseSocket(SocketPaths paths) {
    socket_ = paths.rpc();
    // A daemon at the socket of our own container or batch job counts as ours, even if
    // TENSORTAP_DAEMON has started it elsewhere.
    const bool is_own = socket_ == paths.Beside(enclosure_).rpc();
    request_.mutable_trainer()->set_enclosure(is_own ? "" : enclosure_);
    paths_ = std::move(paths);
  }

  void DropCall() {
    changes_.UseCall(nullptr);
    call_.reset();
  }

  absl::Status Call(Channel channel, Deadline deadline) {
    DropCall();
    v1::Trainer& trainer = *request_.mutable_trainer();
    *trainer.mutable_launch() = DescribeLaunch(trainer_.pid());
    if (paths_ && !request_.config().idle()) {
      *trainer.mutable_dump_folder() = IdentifyFolder(request_.config().dump_path());
    }
    call_ = AttachCall::Start(std::move(channel), request_,
                              {.on_event = std::bind_front(&Link::OnEvent, this),
                               .on_lost = std::bind_front(&Link::OnLost, this)});
    absl::Status accepted = call_->AwaitAccepted(deadline);
    if (accepted.ok()) {
      may_start_daemon_ = call_->is_daemon_private();
      changes_.UseCall(call_.get());
    }
    // If the daemon that gave the token has died, the call may have reached its successor.
    pollfd lease{.fd = lease_.get(), .events = POLLRDHUP, .revents = 0};
    if (!accepted.ok() && poll(&lease, 1, 0) > 0) return absl::UnavailableError(accepted.message());
    return accepted;
  }

  // Waits for as long as the daemon shows progress.
  void AwaitLastFiles() {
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
        PrintNotice(absl::StrCat("The daemon at ", socket_,
                                 " hasn't written this process's last files. They will appear if "
                                 "the daemon continues. See `tensortap status`."));
        return;
      }
    }
  }

  // Returns whether another daemon has taken over. The user is told only once, however often this
  // happens.
  bool ReplaceDaemon() {
    DropCall();
    *request_.mutable_resumption() = orders_.HandOver();
    const std::string died = absl::StrCat("The daemon at ", socket_, " died");
    if (!may_start_daemon_ && !std::exchange(has_told_of_death_, true)) {
      PrintNotice(
          absl::StrCat(died, ". Process ", trainer_.pid(),
                       " goes on, and so does its recording once a daemon is started there again. "
                       "Until then, records that don't fit in its ring are dropped and counted. "
                       "If none is started, run `tensortap recover` on the dump to write the step "
                       "that was open."));
    }
    absl::Status status;
    do {
      status = CountDeath();
      if (status.ok()) status = Resume();
    } while (absl::IsAborted(status) && !trainer_.is_ring_unread());

    if (status.ok() && !std::exchange(has_told_of_death_, true)) {
      PrintNotice(absl::StrCat(died, ", and another has taken over the recording of process ",
                               trainer_.pid(), "."));
    } else if (!status.ok() && !absl::IsCancelled(status)) {
      PrintNotice(absl::StrCat(
          died, ", and none could take over: ", absl::StripSuffix(status.message(), "."),
          ". Process ", trainer_.pid(), " goes on, but nothing more is recorded. ", kHowToRecover));
    }
    return status.ok();
  }

  // A record that kills each daemon that reads it must not go on taking other jobs' daemons down.
  absl::Status CountDeath() {
    const std::uint64_t cursor = trainer_.ring().read_cursor.load();
    const bool has_read_on = std::exchange(cursor_at_death_, cursor) != cursor;
    const bool has_lasted =
        Clock::now() - std::exchange(last_death_, Clock::now()) > kStableLifetime;
    crash_loop_deaths_ = has_read_on || has_lasted ? 0 : crash_loop_deaths_ + 1;
    if (crash_loop_deaths_ < kMaxCrashLoopDeaths) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(
        kMaxCrashLoopDeaths, " daemons in a row died before they had read any further"));
  }

  // Attaches to the next daemon.
  // Aborted: that daemon died too.
  // Cancelled: no daemon came while the trainer was there.
  absl::Status Resume() {
    absl::StatusOr<DaemonConnection> connection =
        may_start_daemon_ ? ConnectOrStartDaemon(*paths_, files(), Clock::now() + timeout_)
                          : AwaitDaemon();
    if (!connection.ok()) return connection.status();
    if (!connection->token)
      return absl::UnavailableError("the new daemon can't share this process's memory");
    lease_ = std::move(connection->lease);
    request_.set_ring_token(*connection->token);
    const absl::Status status =
        Call(ChannelOver(std::move(connection->rpc)), Clock::now() + timeout_);
    const bool may_retry = absl::IsUnavailable(status) || ShouldTryAgain(status);
    return may_retry ? absl::AbortedError(status.message()) : status;
  }

  // Waits for a daemon to be restarted by the user or service manager that started it. If we
  // started a private daemon instead, it would take the socket but have none of the flags.
  absl::StatusOr<DaemonConnection> AwaitDaemon() const {
    Deadline deadline = Deadline::max();
    while (Clock::now() < deadline) {
      absl::StatusOr<DaemonConnection> connection =
          TryToConnect(*paths_, files(), Clock::now() + timeout_);
      if (connection.ok()) return connection;
      std::this_thread::sleep_for(kSuccessorPoll);
      if (trainer_.AwaitDeparture(-1, milliseconds(0))) {
        deadline = std::min(deadline, Clock::now() + timeout_);
      }
    }
    return absl::CancelledError();
  }

  // Builds a request to stream the ring over gRPC. ConnectLocally replaces that with a ring token
  // if memory can be shared.
  [[nodiscard]] v1::AttachRequest::Open Request(const std::string& framework,
                                                const v1::Config& config) const {
    v1::AttachRequest::Open request;
    *request.mutable_config() = config;
    request.set_streamed_capacity(trainer_.ring().capacity);
    request.set_ring_abi_version(trainer_.ring().abi_version);
    const OutputLimits limits = ReadLimits();
    request.mutable_limits()->set_max_bytes(limits.max_bytes);
    request.mutable_limits()->set_keep_steps(limits.keep_steps);
    if (limits.min_free_bytes) request.mutable_limits()->set_min_free_bytes(*limits.min_free_bytes);
    request.set_umask(ReadUmask());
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

  absl::StatusOr<Channel> ConnectLocally(Deadline deadline) {
    if (!paths_) {
      const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate();
      if (!paths.ok()) return paths.status();
      UseSocket(paths->Preferred(enclosure_));
    }
    absl::StatusOr<DaemonConnection> connection = ConnectOrStartDaemon(*paths_, files(), deadline);
    if (!connection.ok()) return connection.status();
    lease_ = std::move(connection->lease);
    request_.set_streamed_capacity(trainer_.ring().capacity);
    if (connection->token && !IsStreamingForced()) request_.set_ring_token(*connection->token);
    return ChannelOver(std::move(connection->rpc));
  }

  absl::StatusOr<Channel> DialRemote(const std::string& remote) {
    const absl::StatusOr<Address> address = Address::Parse(remote, kDefaultRpcPort);
    const v1::Config& config = request_.config();
    const bool is_checker = !config.checker_address().empty();
    const absl::StatusOr<Dialer> dialer =
        Dialer::Create(is_checker ? CredentialFiles::In(config.checker_tls_path())
                                  : CredentialFiles::FromEnvironment());
    absl::Status status = address.status();
    status.Update(dialer.status());
    absl::StatusOr<Channel> channel = status.ok() ? dialer->Dial(*address) : status;
    if (!channel.ok()) {
      GiveUp(LinkOutcome::kRefused,
             EscapeControls(
                 absl::StrCat(is_checker ? "The checker's `host` and `tls_path`" : kRemoteVariable,
                              " can't be used: ", channel.status().message())));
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

  void OnEvent(const v1::AttachEvent& event, AttachCall& call) {
    if (event.has_notice()) PrintNotice(event.notice());
    if (event.has_flight_write()) {
      const v1::Trainer& own = request_.trainer();
      alarm_.Raise(event.flight_write(), own.job().empty() ? own.group() : own.job());
    }
    if (event.has_change_result()) changes_.TakeResult(event.change_result());
    if (event.has_progress()) ApplyProgress(event.progress(), trainer_.ring());
    if (event.has_finished()) Report(event.finished().last_status());
    if (event.has_order()) {
      v1::AttachRequest answer;
      *answer.mutable_receipt() = Apply(event.order());
      call.Send(answer);
    }
  }

  v1::GateReceipt Apply(v1::GateOrder order) {
    // A remote daemon's dump path is on its own machine, so only a local one is checked.
    const absl::Status folder =
        paths_ ? CheckSameFolder(order.dump_folder(), order.config().dump_path())
               : absl::OkStatus();
    if (!folder.ok()) order.set_action(v1::GateOrder::ACTION_WITHDRAW);
    v1::GateReceipt receipt = orders_.Apply(order);
    receipt.set_error(folder.message());
    return receipt;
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

  // The pid is the link's own view, so that it is the same in each report about this trainer.
  void Report(v1::ProcessStatus status) const {
    status.mutable_trainer()->set_pid(trainer_.pid());
    AppendToRunReport(report_.get(), status);
  }

  void OnLost(bool finished) const {
    if (!finished) {
      // `tensortap run` may stop waiting before the link knows whether another daemon takes over.
      v1::ProcessStatus lost;
      lost.set_lost_daemon(true);
      Report(lost);
    }
    if (!finished && !is_streamed()) {
      if (trainer_.MarkDaemonAbsent()) eventfd_write(daemon_death_.get(), 1);
      return;
    }
    trainer_.MarkRingUnread();
    PrintNotice(absl::StrCat("The daemon at ", socket_,
                             finished ? " was stopped, and has written what it had." : " died. ",
                             finished ? "" : kHowToRecover, " Process ", trainer_.pid(),
                             " goes on, but nothing more is recorded."));
  }

  const Trainer& trainer_;
  FlightAlarm& alarm_;
  ChangeRelay& changes_;
  const milliseconds timeout_ = ReadTimeout();
  v1::AttachRequest::Open request_;  // The request is changed only between calls.
  GateOrders orders_;
  const std::string enclosure_ = ThisEnclosure();
  std::optional<SocketPaths> paths_;  // This is empty for a remote daemon.
  std::string socket_;
  UniqueFd lease_;
  // The link holds the replay log, so that the log outlives each daemon.
  const UniqueFd replay_log_{memfd_create("tensortap-replay-log", MFD_CLOEXEC)};
  // This becomes readable when the daemon has died and another can take over.
  const UniqueFd daemon_death_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  bool may_start_daemon_ = false;
  bool has_told_of_death_ = false;
  int crash_loop_deaths_ = 0;
  std::uint64_t cursor_at_death_ = 0;
  Clock::time_point last_death_;
  const UniqueFd report_ = JoinRunReport();
  std::unique_ptr<AttachCall> call_;
  std::unique_ptr<RingPump> pump_;
};

}  // namespace

void RunLink(const LinkArguments& arguments) {
  const absl::StatusOr<Trainer> trainer = Trainer::FromInheritedDescriptors();
  if (!trainer.ok()) {
    PrintNotice(trainer.status().message());
    GiveUp(LinkOutcome::kUnavailable, trainer.status().message());
  }
  absl::StatusOr<CheckedConfig> checked =
      arguments.is_monitor
          ? ReadMonitorConfig(arguments.config_path.value_or(""), arguments.overrides)
          : ReadConfig(arguments.config_path, arguments.overrides);
  if (!checked.ok()) GiveUp(LinkOutcome::kRefused, checked.status().message());
  if (arguments.idle) checked->config.set_idle(true);

  FlightAlarm alarm(checked->config, PrintNotice);
  ChangeRelay changes(trainer->ring(), checked->config,
                      [&] { return ReadConfig(arguments.config_path, arguments.overrides); });
  Link link(*trainer, arguments.framework, checked->config, alarm, changes);
  link.Attach();
  Trainer::Reply(LinkOutcome::kAttached, absl::StrJoin(checked->warnings, "\n"));
  StopNoteKeeper stop_note(trainer->ring(), trainer->pid());
  link.Serve();
  stop_note.Finish();
  alarm.Finish();
  _exit(EXIT_SUCCESS);
}

}  // namespace tensortap
