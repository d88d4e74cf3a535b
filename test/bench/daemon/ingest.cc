// How fast the daemon turns one producer's records into files. The producer is a thread of this
// process that only copies prepared bytes. Files go under TMPDIR.
//
//   ingest [RECORDS]    RECORDS is the size of the largest step; 1,000,000 by default.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "proto/records.h"
#include "proto/ring_layout.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"
#include "test/daemon/support/wire_values.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

template <typename Work>
double Seconds(const Work& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double CpuSeconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

double DaemonCpuSeconds() {
  return CpuSeconds(CLOCK_PROCESS_CPUTIME_ID) - CpuSeconds(CLOCK_THREAD_CPUTIME_ID);
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "The benchmark failed: %s.\n", what);
  std::exit(1);
}

// A model's mix of calls: 2.5 tensors a record, half of them backward, 200 stacks 25 frames deep.
class Workload {
 public:
  explicit Workload(const std::filesystem::path& dump_path)
      : trainer_(ConfigFor(dump_path), "", kDefaultRingCapacity) {
    Require(trainer_.attach_status().ok(), "TMPDIR is not writable");
    std::uint32_t trunk = 0;
    for (int depth = 0; depth < 24; ++depth) {
      trunk = trainer_.Stack("return forward_call(*args, **kwargs)", trunk);
    }
    const CallId parent = trainer_.Module("Module.model.layers.3.self_attn.LlamaAttention").call;
    std::mt19937 random(1);
    const auto tensor = [&] {
      return trainer_.Tensor(
          {.value = std::normal_distribution<float>()(random), .shape = {2, 128, 256}});
    };
    for (int site = 0; site < 200; ++site) {
      CallRecord call = trainer_.Api("Functional.operator" + std::to_string(site), 0, parent);
      call.stack = trainer_.Stack("hidden_states = self.mlp(hidden_states)", trunk);
      sites_.push_back(
          {call, wire::Arguments({tensor(), tensor(), wire::Null()}), wire::Output({tensor()})});
      sites_.push_back({Backward(call), wire::Input({tensor()}), wire::Output({tensor()})});
    }
  }

  // With `pace`, it takes that long for each record, as a trainer would.
  void SendStep(std::uint64_t records, std::chrono::nanoseconds pace = {}) {
    trainer_.Start(step_++);
    const Clock::time_point start = Clock::now();
    for (std::uint64_t number = 0; number < records; ++number) {
      Site& site = sites_[number % sites_.size()];
      site.call.call.index = number / sites_.size();
      trainer_.Enter(site.call, site.at_entry);
      trainer_.Exit(site.call, site.at_exit);
      while (pace.count() != 0 && Clock::now() < start + (pace * number)) {
      }
    }
  }

  FakeTrainer& trainer() { return trainer_; }

 private:
  struct Site {
    CallRecord call;
    std::string at_entry;
    std::string at_exit;
  };

  FakeTrainer trainer_;
  std::vector<Site> sites_;
  std::int64_t step_ = 0;
};

void MeasureFlush() {
  const ScratchFolder scratch;
  Workload workload(scratch.path());
  std::vector<double> stops;
  std::vector<double> steps;
  for (int round = 0; round < 31; ++round) {
    workload.SendStep(4000, std::chrono::microseconds(10));
    stops.push_back(Seconds([&] { Require(workload.trainer().Stop(), "no answer to stop()"); }));
    steps.push_back(Seconds([&] { Require(workload.trainer().Step(), "no answer to step()"); }));
  }
  std::printf("flush of 4,000 records with 10,000 tensors: stop() %.2f ms, then step() %.2f ms\n",
              Median(stops) * 1e3, Median(steps) * 1e3);
}

// Each size is repeated until it has written as much as the largest, so that all of them pay alike
// for the kernel's fresh pages and writeback.
void MeasureThroughput(std::uint64_t records, std::uint64_t total) {
  const ScratchFolder scratch;
  Workload workload(scratch.path());
  const std::uint64_t steps = std::max<std::uint64_t>(total / records, 1);
  const double cpu_before = DaemonCpuSeconds();
  const double seconds = Seconds([&] {
    for (std::uint64_t step = 0; step < steps; ++step) {
      workload.SendStep(records);
      Require(workload.trainer().Step(), "no answer to step()");
    }
    workload.trainer().producer().Finish();
  });
  const auto count = static_cast<double>(steps * records);
  Require(workload.trainer().producer().Status().records_written == steps * records,
          "records were lost");
  std::printf("steps of %9llu records: %7.0f records/s, %.2f us of daemon CPU each\n",
              static_cast<unsigned long long>(records), count / seconds,
              (DaemonCpuSeconds() - cpu_before) / count * 1e6);
}

double CopySeconds(const std::filesystem::path& from, const std::filesystem::path& to) {
  return Seconds([&] {
    const pid_t child = fork();
    if (child == 0) {
      execlp("cp", "cp", "-r", "--reflink=never", from.c_str(), to.c_str(), nullptr);
      _exit(127);
    }
    int status = 1;
    waitpid(child, &status, 0);
    Require(status == 0, "cp failed");
  });
}

void MeasureTensorFiles(std::size_t tensor_bytes, std::uint32_t count) {
  const std::string elements(tensor_bytes, 'x');
  std::vector<double> ours;
  std::vector<double> copies;
  for (int round = 0; round < 5; ++round) {
    const ScratchFolder scratch;
    v1::Config config = ConfigFor(scratch.path());
    config.set_task(v1::Config::TASK_TENSOR);
    FakeTrainer trainer(config, "", kDefaultRingCapacity);
    ours.push_back(Seconds([&] {
      trainer.Start();
      for (std::uint32_t index = 0; index < count; ++index) {
        trainer.Payload(index + 1, elements);
        trainer.Call(trainer.Api("Torch.relu", index), {}, {.payload = index + 1});
      }
      Require(trainer.Step(), "no answer to step()");
    }));
    copies.push_back(CopySeconds(scratch.path() / "step0", scratch.path() / "copy"));
  }
  const double megabytes = static_cast<double>(tensor_bytes) * count / 1e6;
  std::printf("%u tensor files of %zu KiB: %.0f MB/s, cp %.0f MB/s (%.0f%%)\n", count,
              tensor_bytes >> 10, megabytes / Median(ours), megabytes / Median(copies),
              100 * Median(copies) / Median(ours));
}

void PrintPeakMemory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("peak RSS so far, producer included: %ld MiB\n", usage.ru_maxrss >> 10);
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  const std::uint64_t largest = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 1'000'000;
  if (argc > 2 || largest == 0) {
    std::fprintf(stderr, "usage: ingest [RECORDS IN THE LARGEST STEP]\n");
    return 2;
  }
  tensortap::MeasureFlush();
  tensortap::MeasureThroughput(10'000, std::min<std::uint64_t>(largest, 1'000'000));
  tensortap::MeasureThroughput(largest, largest);
  tensortap::PrintPeakMemory();
  tensortap::MeasureTensorFiles(std::size_t{64} << 10, 4096);
  tensortap::MeasureTensorFiles(std::size_t{16} << 20, 32);
  return 0;
}
