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
#include <string>
#include <vector>

#include "proto/abi/records.h"
#include "proto/abi/ring_layout.h"
#include "test/bench/daemon/workload.h"
#include "test/daemon/support/fake_trainer.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

double CpuSeconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

double DaemonCpuSeconds() {
  return CpuSeconds(CLOCK_PROCESS_CPUTIME_ID) - CpuSeconds(CLOCK_THREAD_CPUTIME_ID);
}

double Median(const std::vector<double>& values) { return Percentile(values, 50); }

// If `pace` is given, each record takes that long, as it would in a trainer.
void SendStep(Workload& workload, std::uint64_t records, std::chrono::nanoseconds pace = {}) {
  workload.StartStep();
  const Clock::time_point start = Clock::now();
  for (std::uint64_t number = 0; number < records; ++number) {
    workload.SendRecord();
    while (pace.count() != 0 && Clock::now() < start + (pace * number)) {
    }
  }
}

void MeasureFlush() {
  const ScratchFolder scratch;
  FakeTrainer trainer(ConfigFor(scratch.path()), "", kDefaultRingCapacity);
  Workload workload(trainer);
  std::vector<double> stops;
  std::vector<double> steps;
  for (int round = 0; round < 31; ++round) {
    SendStep(workload, 4000, std::chrono::microseconds(10));
    stops.push_back(Seconds([&] { Require(trainer.Stop(), "no answer to stop()"); }));
    steps.push_back(Seconds([&] { Require(trainer.Step(), "no answer to step()"); }));
  }
  std::printf("flush of 4,000 records with 10,000 tensors: stop() %.2f ms, then step() %.2f ms\n",
              Median(stops) * 1e3, Median(steps) * 1e3);
}

// Each size is repeated until it has written as much as the largest, so that all of them pay alike
// for the kernel's fresh pages and writeback.
void MeasureThroughput(std::uint64_t records, std::uint64_t total) {
  const ScratchFolder scratch;
  FakeTrainer trainer(ConfigFor(scratch.path()), "", kDefaultRingCapacity);
  Workload workload(trainer);
  const std::uint64_t steps = std::max<std::uint64_t>(total / records, 1);
  const double cpu_before = DaemonCpuSeconds();
  const double seconds = Seconds([&] {
    for (std::uint64_t step = 0; step < steps; ++step) {
      SendStep(workload, records);
      Require(trainer.Step(), "no answer to step()");
    }
    trainer.producer().Finish();
  });
  const auto count = static_cast<double>(steps * records);
  Require(trainer.producer().Status(0).records_written() == steps * records, "records were lost");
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
