// Tests the daemon and its client over real sockets and gRPC. Producers are stand-ins, so that a
// test can hold one up; test/service/ runs the real ones.
#include "daemon/service/daemon.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "client/rpc/attach_call.h"
#include "client/rpc/fan_out.h"
#include "common/net/unix_socket.h"
#include "daemon/service/outbox.h"
#include "test/daemon/service/scratch_folder.h"

namespace tensortap {
namespace {

using v1::ProcessStatus;

constexpr std::chrono::seconds kPatience(60);
constexpr std::int64_t kSlowToAttach = 1;
constexpr std::int64_t kSlowToFinish = 2;
constexpr std::int64_t kMisconfigured = 3;
constexpr std::int64_t kOrdinary = 4;

Deadline Soon() { return Deadline::clock::now() + kPatience; }

bool Eventually(const std::function<bool()>& holds) {
  for (const Deadline deadline = Soon(); Deadline::clock::now() < deadline;) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

class StandIn final : public Producer {
 public:
  StandIn(ProducerOptions options, absl::Notification& disk)
      : options_(std::move(options)), disk_(disk) {}

  void Finish() override {
    if (options_.trainer.pid() == kSlowToFinish) disk_.WaitForNotification();
    options_.notify("last words");
  }

  absl::Status AddConfig(std::uint32_t /*generation*/, const v1::Config& /*config*/) override {
    return absl::OkStatus();
  }
  void RemoveConfig(std::uint32_t /*generation*/) override {}

  std::future<v1::FlightWrite> WriteFlight(const v1::FlightCause& /*cause*/,
                                           std::uint32_t /*last_steps*/) override {
    return std::async([] { return v1::FlightWrite(); });
  }

  [[nodiscard]] ProcessStatus Status(std::size_t /*history*/) const override {
    ProcessStatus status;
    status.set_rank(0);
    status.set_step(7);
    status.set_last_call("caf\xe9");
    status.set_job(JobName(options_.trainer, /*has_rank=*/false));
    return status;
  }

 private:
  ProducerOptions options_;
  absl::Notification& disk_;
};

struct Client {
  std::vector<std::string> notices;
  std::atomic<int> times_lost = 0;
  UniqueFd lease;
  RingToken token = 0;
  std::unique_ptr<AttachCall> call;
};

class RunningDaemon {
 public:
  explicit RunningDaemon(DaemonOptions options = {}) {
    options.attach_producer = [this](ProducerOptions producer, UniqueFd /*ring*/) {
      return MakeProducer(std::move(producer));
    };
    daemon_ = Daemon::Start(paths_, options).value();
    thread_ = std::jthread([this] { daemon_->Run(stop_.get()); });
  }
  ~RunningDaemon() {
    if (!disk_.HasBeenNotified()) disk_.Notify();
    Stop();
  }

  void Stop() { eventfd_write(stop_.get(), 1); }
  void ReleaseDisk() { disk_.Notify(); }
  [[nodiscard]] bool IsListening() const { return ConnectTo(paths_.rpc()).ok(); }

  [[nodiscard]] std::unique_ptr<Client> HandOverRing() const {
    auto client = std::make_unique<Client>();
    client->lease = ConnectTo(paths_.ring()).value();
    const UniqueFd ring(memfd_create("ring", MFD_CLOEXEC));
    client->token = OfferRing(client->lease.get(), ring.get(), Soon()).value();
    return client;
  }

  void Call(Client& client, std::int64_t pid) const {
    v1::AttachRequest::Open request;
    request.set_ring_abi_version(kRingAbiVersion);
    request.mutable_trainer()->set_pid(pid);
    request.set_ring_token(client.token);
    client.call =
        AttachCall::Start(ChannelOver(ConnectTo(paths_.rpc()).value()), request,
                          {.on_event =
                               [&client](const v1::AttachEvent& event, AttachCall& /*call*/) {
                                 if (event.has_notice()) client.notices.push_back(event.notice());
                               },
                           .on_lost = [&client](bool /*finished*/) { ++client.times_lost; }});
  }

  [[nodiscard]] std::unique_ptr<Client> Attach(std::int64_t pid) const {
    std::unique_ptr<Client> client = HandOverRing();
    Call(*client, pid);
    return client;
  }

  [[nodiscard]] v1::StatusReply Status() const {
    const absl::StatusOr<Channel> channel = ChannelOver(ConnectTo(paths_.rpc()).value());
    return AskAll({&channel, 1}, v1::StatusRequest(), kPatience).front().value();
  }

  [[nodiscard]] bool ComesToShow(const std::vector<ProcessStatus::State>& expected) const {
    return Eventually([&] {
      const v1::StatusReply reply = Status();
      std::vector<ProcessStatus::State> states;
      for (const ProcessStatus& process : reply.processes()) states.push_back(process.state());
      return states == expected;
    });
  }

 private:
  absl::StatusOr<std::unique_ptr<Producer>> MakeProducer(ProducerOptions options) {
    if (options.trainer.pid() == kMisconfigured)
      return absl::InvalidArgumentError("bad path /caf\xe9");
    if (options.trainer.pid() == kSlowToAttach) disk_.WaitForNotification();
    options.notify("first words");
    return std::make_unique<StandIn>(std::move(options), disk_);
  }

  ScratchFolder folder_;
  SocketPaths paths_ = SocketPaths::Locate(folder_.path() + "/s").value();
  UniqueFd stop_{eventfd(0, EFD_CLOEXEC)};
  absl::Notification disk_;
  std::unique_ptr<Daemon> daemon_;
  std::jthread thread_;
};

TEST_CASE("A trainer is accepted, shown in status, and hears every notice before the end") {
  const RunningDaemon daemon;
  const auto client = daemon.Attach(kOrdinary);
  REQUIRE(client->call->AwaitAccepted(Soon()).ok());

  const v1::StatusReply status = daemon.Status();
  REQUIRE(status.processes_size() == 1);
  CHECK(status.processes(0).trainer().pid() == kOrdinary);
  CHECK(status.processes(0).has_rank());
  CHECK(status.processes(0).step() == 7);
  CHECK(status.processes(0).last_call() == "caf\xe9");

  client->call->SayTrainerIsGone();
  REQUIRE(client->call->AwaitEnd(kPatience));
  CHECK(client->notices == std::vector<std::string>{"first words", "last words"});
  CHECK(client->times_lost == 0);
  CHECK(daemon.Status().processes().empty());
}

TEST_CASE("A slow Attach and a slow Finish hold up neither status nor another trainer") {
  RunningDaemon daemon;
  const auto attaching = daemon.Attach(kSlowToAttach);
  const auto finishing = daemon.Attach(kSlowToFinish);
  REQUIRE(finishing->call->AwaitAccepted(Soon()).ok());
  finishing->call->SayTrainerIsGone();
  REQUIRE(daemon.ComesToShow({ProcessStatus::STATE_ATTACHING, ProcessStatus::STATE_FINISHING}));

  const auto other = daemon.Attach(kOrdinary);
  REQUIRE(other->call->AwaitAccepted(Soon()).ok());
  other->call->SayTrainerIsGone();
  CHECK(other->call->AwaitEnd(kPatience));
  CHECK(absl::IsDeadlineExceeded(attaching->call->AwaitAccepted(Deadline::clock::now())));

  daemon.ReleaseDisk();
  CHECK(attaching->call->AwaitAccepted(Soon()).ok());
  CHECK(finishing->call->AwaitEnd(kPatience));
}

TEST_CASE("Stopping finishes one trainer while another is still slow") {
  RunningDaemon daemon;
  const auto slow = daemon.Attach(kSlowToFinish);
  REQUIRE(slow->call->AwaitAccepted(Soon()).ok());
  const auto quick = daemon.Attach(kOrdinary);
  REQUIRE(quick->call->AwaitAccepted(Soon()).ok());

  daemon.Stop();
  REQUIRE(quick->call->AwaitEnd(kPatience));
  CHECK(quick->notices.back() == "last words");
  CHECK(quick->times_lost == 1);
  daemon.ReleaseDisk();
  CHECK(slow->call->AwaitEnd(kPatience));
}

TEST_CASE("A refusal keeps its code and its bytes, and takes no place") {
  const RunningDaemon daemon;
  CHECK(daemon.Attach(kMisconfigured)->call->AwaitAccepted(Soon()) ==
        absl::InvalidArgumentError("bad path /caf\xe9"));
  CHECK(daemon.Status().processes().empty());
}

TEST_CASE("A token is good for one Attach") {
  const RunningDaemon daemon;
  const auto first = daemon.Attach(kOrdinary);
  REQUIRE(first->call->AwaitAccepted(Soon()).ok());
  Client second;
  second.token = first->token;
  daemon.Call(second, kOrdinary);
  CHECK(absl::IsFailedPrecondition(second.call->AwaitAccepted(Soon())));
}

TEST_CASE("A trainer beyond the limit is refused until a broken connection frees a place") {
  DaemonOptions options;
  options.max_processes = 1;
  const RunningDaemon daemon(options);
  auto first = daemon.Attach(kOrdinary);
  REQUIRE(first->call->AwaitAccepted(Soon()).ok());
  CHECK(absl::IsResourceExhausted(daemon.Attach(kOrdinary)->call->AwaitAccepted(Soon())));

  first.reset();
  REQUIRE(daemon.ComesToShow({}));
  CHECK(daemon.Attach(kOrdinary)->call->AwaitAccepted(Soon()).ok());
}

TEST_CASE("A private daemon waits for a link that has only a token, and then exits") {
  DaemonOptions options;
  options.is_private = true;
  options.first_client_wait = kPatience;
  const RunningDaemon daemon(options);
  auto late = daemon.HandOverRing();
  REQUIRE(daemon.Attach(kOrdinary)->call->AwaitAccepted(Soon()).ok());
  REQUIRE(daemon.ComesToShow({}));

  daemon.Call(*late, kOrdinary);
  CHECK(late->call->AwaitAccepted(Soon()).ok());
  late.reset();
  CHECK(Eventually([&] { return !daemon.IsListening(); }));
}

TEST_CASE("A slot is given away only when no coming step needs its config") {
  ConfigSchedule schedule({});
  schedule.Commit(1, {.span = {2, 10, 19}, .config = {}});
  schedule.Commit(2, {.span = {3, 12, 13}, .config = {}});
  schedule.Commit(3, {.span = {4, 30, kNoLastStep}, .config = {}});

  CHECK(schedule.FreeSlots(13).empty());
  CHECK(schedule.FreeSlots(14) == std::vector<std::size_t>{2});
  CHECK(schedule.FreeSlots(29) == std::vector<std::size_t>{1, 2});
  CHECK(schedule.FreeSlots(30) == std::vector<std::size_t>{0, 1, 2});
}

TEST_CASE("Notices that nobody takes are counted instead of kept") {
  Outbox outbox;
  for (std::size_t i = 0; i < Outbox::kCapacity + 3; ++i) outbox.PostNotice(std::to_string(i));
  outbox.Close();
  for (std::size_t i = 0; i < Outbox::kCapacity; ++i)
    REQUIRE(outbox.Take().value_or(v1::AttachEvent()).notice() == std::to_string(i));
  CHECK(outbox.Take().value_or(v1::AttachEvent()).notice().starts_with("3 more notices"));
  CHECK_FALSE(outbox.Take().has_value());
}

}  // namespace
}  // namespace tensortap
