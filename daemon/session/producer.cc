#include "daemon/session/producer.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "common/files/unsynced_paths.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/session/ring_session.h"
#include "daemon/session/step_factory.h"
#include "daemon/step/config_registry.h"
#include "daemon/step/session_state.h"
#include "daemon/takeover/replay_log.h"
#include "daemon/takeover/takeover.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

// The ring is polled this often while recording is on, so a flush has little to catch up on. Each
// poll costs a wake-up and a write, so the interval grows with the number of trainers.
constexpr std::chrono::microseconds kRecordingPoll(1000);
constexpr int kTrainersPerPoll = 2;
constexpr int kMaxPollFactor = 50;
constexpr std::chrono::microseconds kIdlePoll(500'000);

// With SIGXFSZ blocked, a write past RLIMIT_FSIZE fails like any other instead of killing the
// daemon.
void BlockFileSizeSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

std::atomic<int> producers_running = 0;

bool HasFreeCore() {
  static const int kCores = [] {
    cpu_set_t cores{};
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
  }();
  return producers_running.load() < kCores;
}

std::chrono::microseconds RecordingPoll() {
  return kRecordingPoll *
         std::clamp(producers_running.load() / kTrainersPerPoll, 1, kMaxPollFactor);
}

class ThreadedProducer final : public Producer {
 public:
  ThreadedProducer(ProducerOptions options, std::unique_ptr<ConfigRegistry> configs,
                   std::unique_ptr<RingReader> ring, std::unique_ptr<ReplayLog> log,
                   std::shared_ptr<UnsyncedPaths> changes)
      : configs_(std::move(configs)),
        ring_(std::move(ring)),
        log_(std::move(log)),
        state_(std::move(options), *configs_, *ring_, std::move(changes)),
        thread_([this] { Run(); }) {}

  ~ThreadedProducer() override { Finish(); }

  void Finish() override {
    std::call_once(finish_once_, [this] {
      finishing_.store(true);
      RingDoorbell(ring_->header());
      thread_.join();
    });
  }

  absl::Status AddConfig(std::uint32_t generation, const v1::Config& config) override {
    return configs_->Add(generation, config);
  }

  void RemoveConfig(std::uint32_t generation) override { configs_->Remove(generation); }

  std::future<v1::FlightWrite> WriteFlight(const v1::FlightCause& cause,
                                           std::uint32_t last_steps) override {
    FlightRequest request(
        [this, cause, last_steps] { return factory_.flight_recorder().Write(cause, last_steps); });
    std::future<v1::FlightWrite> result = request.get_future();
    const std::lock_guard lock(requests_mutex_);
    if (has_ended_) {
      request();  // Nothing else uses the session any more, and it has no step to write.
    } else {
      requests_.push_back(std::move(request));
      RingDoorbell(ring_->header());
    }
    return result;
  }

  [[nodiscard]] v1::ProcessStatus Status(std::size_t history) const override {
    return state_.board.Read(history);
  }

 private:
  using FlightRequest = std::packaged_task<v1::FlightWrite()>;

  void Run() {
    pthread_setname_np(pthread_self(), "ingest");
    BlockFileSizeSignal();
    ++producers_running;
    absl::Status fault = session_.CatchUp();
    if (fault.ok()) fault = DrainUntilFinishing();
    --producers_running;
    configs_->AnnounceLeaving();
    if (fault.ok()) fault = DrainWhatIsCommitted();
    RunFlightRequests();
    session_.Finish(fault);
    configs_->Close();
    // A trainer that is still running must not wait for the disk, so it is told at once. If the
    // trainer has exited, its link is told after the sync, so that it can start another daemon if
    // this one dies first.
    if (!state_.has_trainer_exited) AnnounceConsumerState(ring_->header(), ConsumerState::kGone);
    state_.storage.FinishSyncing();
    state_.UpdateStatus();
    AnnounceConsumerState(ring_->header(), ConsumerState::kGone);
    const std::lock_guard lock(requests_mutex_);
    has_ended_ = true;
    for (FlightRequest& request : std::exchange(requests_, {})) request();
  }

  void RunFlightRequests() {
    std::unique_lock lock(requests_mutex_);
    std::vector<FlightRequest> requests = std::exchange(requests_, {});
    lock.unlock();
    for (FlightRequest& request : requests) request();
  }

  absl::Status DrainUntilFinishing() {
    while (true) {
      const std::uint32_t doorbell = ring_->header().doorbell.load();
      if (finishing_.load()) return absl::OkStatus();
      const std::uint64_t before = ring_->position();
      if (absl::Status status = session_.DrainBatch(); !status.ok()) return status;
      RunFlightRequests();
      // The thread sleeps unless a full batch was waiting, since reading record by record would
      // cost a journal write for each.
      if (ring_->position() - before >= session_.batch_bytes()) continue;
      if (state_.open_step != nullptr && HasFreeCore()) state_.open_step->UseIdleTime();
      FutexWait(ring_->header().doorbell, doorbell,
                state_.is_recording() ? RecordingPoll() : kIdlePoll);
    }
  }

  // Reads only what is in the ring now, so it ends even if the trainer goes on writing.
  absl::Status DrainWhatIsCommitted() {
    const std::uint64_t end = std::min<std::uint64_t>(ring_->header().write_cursor.load(),
                                                      ring_->position() + ring_->capacity());
    while (true) {
      const std::uint64_t before = ring_->position();
      absl::Status status = session_.DrainBatch();
      if (!status.ok() || ring_->position() == before || ring_->position() >= end) return status;
    }
  }

  const std::unique_ptr<ConfigRegistry> configs_;
  const std::unique_ptr<RingReader> ring_;
  const std::unique_ptr<ReplayLog> log_;
  SessionState state_;
  Takeover takeover_{state_, *log_};
  StepFactory factory_{state_, *log_, takeover_};
  RingSession session_{state_, takeover_, factory_};
  std::atomic<bool> finishing_ = false;
  std::once_flag finish_once_;
  std::mutex requests_mutex_;
  std::vector<FlightRequest> requests_;
  bool has_ended_ = false;
  std::thread thread_;  // It comes last, so that it starts when all else is ready.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Producer>> Producer::Attach(ProducerOptions options, UniqueFd ring) {
  absl::StatusOr<std::unique_ptr<ReplayLog>> log =
      options.resumes ? ReplayLog::Load(std::move(options.replay_log))
                      : ReplayLog::Create(std::move(options.replay_log));
  if (!log.ok()) return log.status();
  std::optional<RingBookmark> bookmark;
  if (options.resumes) {
    absl::StatusOr<RingBookmark> saved = (*log)->Bookmark();
    if (!saved.ok()) return absl::FailedPreconditionError(saved.status().message());
    bookmark = *std::move(saved);
  }
  absl::StatusOr<std::unique_ptr<RingReader>> reader =
      RingReader::Attach(std::move(ring), std::move(bookmark));
  if (!reader.ok()) return reader.status();

  const auto changes = std::make_shared<UnsyncedPaths>();
  auto configs = std::make_unique<ConfigRegistry>(DumpOwner{
      .trainer = options.trainer,
      .id = (*log)->id(),
      .config_checksum =
          static_cast<std::uint32_t>(absl::ComputeCrc32c(options.config.SerializeAsString())),
      .allowed = options.allowed_roots,
      .writer = {.umask = options.umask, .unsynced = changes}});
  const auto arrival = options.resumes ? DumpRoot::Arrival::kResumed : DumpRoot::Arrival::kNew;
  options.later_configs[kFirstGeneration] = options.config;
  for (const auto& [generation, config] : std::exchange(options.later_configs, {})) {
    if (absl::Status status = configs->Add(generation, config, arrival); !status.ok())
      return status;
  }
  return std::make_unique<ThreadedProducer>(std::move(options), std::move(configs),
                                            *std::move(reader), *std::move(log), changes);
}

}  // namespace tensortap
