// One tensortapd, held to one core, behind 64 synthetic trainers on the others. They attach as
// links do and only copy prepared bytes, while a client asks for the status. Files go under TMPDIR.
//
//   node [RECORDS A STEP] [RECORDS A SECOND]    10,000 and 300,000 by default.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/rpc/attach_call.h"
#include "client/rpc/fan_out.h"
#include "common/net/ring_handover.h"
#include "common/net/socket_paths.h"
#include "common/net/unix_socket.h"
#include "test/bench/daemon/workload.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kTrainers = 64;
constexpr std::uint64_t kRecordsEach = 50'000;
constexpr std::uint64_t kRecordsPerBurst = 50;
constexpr std::chrono::seconds kPatience(60);

class PinnedDaemon {
 public:
  PinnedDaemon(const std::string& program, const SocketPaths& paths, int core) : pid_(fork()) {
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      cpu_set_t cores{};
      CPU_SET(core, &cores);
      sched_setaffinity(0, sizeof cores, &cores);
      execl(program.c_str(), "tensortapd", "--socket", paths.rpc().c_str(), "--log-level", "off",
            nullptr);
      _exit(127);
    }
    while (!ConnectTo(paths.ring()).ok()) {
      Require(waitpid(pid_, nullptr, WNOHANG) == 0, "tensortapd didn't start");
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  [[nodiscard]] double CpuSeconds() const {
    clockid_t clock{};
    timespec time{};
    clock_getcpuclockid(pid_, &clock);
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
  }

  // Stops the daemon, and returns its peak memory in MiB, the rings included.
  [[nodiscard]] long Stop() const {
    kill(pid_, SIGTERM);
    rusage usage{};
    wait4(pid_, nullptr, 0, &usage);
    return usage.ru_maxrss >> 10;
  }

 private:
  pid_t pid_;
};

class SyntheticRank {
 public:
  SyntheticRank(const SocketPaths& paths, const std::filesystem::path& dump_path, int rank)
      : lease_(ConnectTo(paths.ring()).value()) {
    v1::AttachRequest::Open request;
    *request.mutable_config() = ConfigFor(dump_path);
    request.mutable_trainer()->set_job("bench");
    request.set_ring_abi_version(kRingAbiVersion);
    request.set_ring_token(
        OfferRing(lease_.get(), trainer_.ring().fd(), Clock::now() + kPatience).value());
    call_ = AttachCall::Start(ChannelOver(ConnectTo(paths.rpc()).value()), request,
                              {.on_event = [](auto&, auto&) {}, .on_lost = [](bool) {}});
    Require(call_->AwaitAccepted(Clock::now() + kPatience).ok(), "a trainer was refused");
    trainer_.Identify(rank, kTrainers);
  }

  // Keeps to a timetable, and hurries after a wait for the daemon.
  void Run(std::uint64_t count, std::uint64_t per_step, std::chrono::duration<double> per_record) {
    // The trainers run at idle priority. Otherwise the status client, which shares their cores,
    // would be timed while it waits for them.
    const sched_param none{};
    sched_setscheduler(0, SCHED_IDLE, &none);
    const Clock::time_point start = Clock::now();
    for (std::uint64_t sent = 0; sent < count; ++sent) {
      if (sent % per_step == 0) workload_.StartStep();
      if (sent % kRecordsPerBurst == 0) std::this_thread::sleep_until(start + (per_record * sent));
      workload_.SendRecord();
      if ((sent + 1) % per_step == 0 || sent + 1 == count) {
        Require(trainer_.Step(), "no answer to step()");
      }
    }
  }

 private:
  UniqueFd lease_;
  FakeTrainer trainer_{kDefaultRingCapacity};
  Workload workload_{trainer_};
  std::unique_ptr<AttachCall> call_;
};

// Asks on a new connection, as `tensortap status` does.
v1::StatusReply AskStatus(const SocketPaths& paths) {
  const absl::StatusOr<Channel> channel = ChannelOver(ConnectTo(paths.rpc()).value());
  return AskAll({&channel, 1}, v1::StatusRequest(), kPatience).front().value();
}

// With a rate of 0, records are sent as fast as the daemon takes them.
void Measure(const std::string& program, int core, std::uint64_t per_step, double rate) {
  const ScratchFolder scratch;
  const SocketPaths paths = SocketPaths::Locate((scratch.path() / "s").string()).value();
  const PinnedDaemon daemon(program, paths, core);
  std::vector<std::unique_ptr<SyntheticRank>> ranks;
  ranks.reserve(kTrainers);
  for (int rank = 0; rank < kTrainers; ++rank) {
    ranks.push_back(std::make_unique<SyntheticRank>(paths, scratch.path() / "dump", rank));
  }

  // An untimed step first touches the rings, the buffers and the journals' pages.
  {
    std::vector<std::jthread> threads;
    threads.reserve(kTrainers);
    for (const auto& rank : ranks) threads.emplace_back([&] { rank->Run(per_step, per_step, {}); });
  }
  std::vector<double> latencies;
  const double cpu_before = daemon.CpuSeconds();
  const double seconds = Seconds([&] {
    const std::chrono::duration<double> per_record(rate == 0 ? 0 : kTrainers / rate);
    std::atomic<int> running = kTrainers;
    std::vector<std::jthread> threads;
    threads.reserve(kTrainers);
    for (const auto& rank : ranks) {
      threads.emplace_back([&] {
        rank->Run(kRecordsEach, per_step, per_record);
        --running;
      });
    }
    for (; running > 0; std::this_thread::sleep_for(std::chrono::milliseconds(25))) {
      latencies.push_back(Seconds([&] { AskStatus(paths); }));
    }
  });
  const double cpu = daemon.CpuSeconds() - cpu_before;

  const v1::StatusReply status = AskStatus(paths);
  for (const v1::ProcessStatus& process : status.processes()) {
    Require(process.records_written() == per_step + kRecordsEach &&
                process.records_dropped() == 0 && process.steps_incomplete() == 0,
            "records were lost");
  }
  Require(status.processes_size() == kTrainers, "a trainer was lost");
  ranks.clear();
  const double records = kTrainers * static_cast<double>(kRecordsEach);
  std::printf(
      "offered %-9s took %6.0f records/s, none lost; %.2f us of CPU each; status %.1f ms "
      "median, %.1f ms at 99%% of %zu; peak %ld MiB\n",
      rate == 0 ? "all:" : (std::to_string(static_cast<long>(rate)) + "/s:").c_str(),
      records / seconds, cpu / records * 1e6, Percentile(latencies, 50) * 1e3,
      Percentile(latencies, 99) * 1e3, latencies.size(), daemon.Stop());
}

// Leaves the last of this process's cores to the daemon, and returns it.
int SetCoreAside() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  Require(CPU_COUNT(&cores) > 1, "it needs two cores");
  int core = CPU_SETSIZE - 1;
  while (!CPU_ISSET(core, &cores)) --core;
  CPU_CLR(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
  return core;
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  const std::uint64_t per_step = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 10'000;
  const double rate = argc > 2 ? std::strtod(argv[2], nullptr) : 300'000;
  if (argc > 3 || per_step == 0 || !(rate > 0)) {
    std::fprintf(stderr, "usage: node [RECORDS A STEP] [RECORDS A SECOND]\n");
    return 2;
  }
  const std::string program = std::string(argv[0]) + ".runfiles/tensortap/daemon/tensortapd";
  const int core = tensortap::SetCoreAside();
  for (const double offered : {0.0, rate}) tensortap::Measure(program, core, per_step, offered);
  return 0;
}
