#include "daemon/ingest/producer.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "daemon/ingest/gate_compiler.h"
#include "daemon/ingest/ring_reader.h"
#include "daemon/ingest/ring_session.h"
#include "daemon/sinks/dump_root.h"
#include "proto/ring_signals.h"

namespace tensortap {
namespace {

// A flush has at most this much of the trainer's work to catch up on.
constexpr std::chrono::microseconds kRecordingPoll(1000);
constexpr std::chrono::microseconds kIdlePoll(500'000);

// A write past RLIMIT_FSIZE then fails like any other, instead of killing the daemon.
void BlockFileSizeSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

class ThreadedProducer final : public Producer {
 public:
  ThreadedProducer(ProducerOptions options, std::unique_ptr<Gate> gate, DumpRoot root,
                   std::unique_ptr<RingReader> ring)
      : ring_(std::move(ring)),
        session_(std::move(options), std::move(gate), std::move(root), *ring_),
        thread_([this] { Run(); }) {}

  ~ThreadedProducer() override { Finish(); }

  void Finish() override {
    std::call_once(finish_once_, [this] {
      finishing_.store(true);
      RingDoorbell(ring_->header());
      thread_.join();
    });
  }

  [[nodiscard]] ProducerStatus Status() const override { return session_.Status(); }

 private:
  void Run() {
    pthread_setname_np(pthread_self(), "ingest");
    BlockFileSizeSignal();
    absl::Status fault = DrainUntilFinishing();
    if (fault.ok()) fault = DrainWhatIsCommitted();
    session_.Finish(fault);
    AnnounceConsumerState(ring_->header(), ConsumerState::kGone);
  }

  absl::Status DrainUntilFinishing() {
    while (true) {
      const std::uint32_t doorbell = ring_->header().doorbell.load();
      if (finishing_.load()) return absl::OkStatus();
      const std::uint64_t before = ring_->position();
      if (absl::Status status = session_.DrainBatch(); !status.ok()) return status;
      // Chasing a producer record by record would cost a journal write for each.
      if (ring_->position() - before >= session_.batch_bytes()) continue;
      FutexWait(ring_->header().doorbell, doorbell,
                session_.is_recording() ? kRecordingPoll : kIdlePoll);
    }
  }

  // Ends even if the producer is alive and goes on writing.
  absl::Status DrainWhatIsCommitted() {
    const std::uint64_t end = std::min<std::uint64_t>(ring_->header().write_cursor.load(),
                                                      ring_->position() + ring_->capacity());
    while (true) {
      const std::uint64_t before = ring_->position();
      absl::Status status = session_.DrainBatch();
      if (!status.ok() || ring_->position() == before || ring_->position() >= end) return status;
    }
  }

  const std::unique_ptr<RingReader> ring_;
  RingSession session_;
  std::atomic<bool> finishing_ = false;
  std::once_flag finish_once_;
  std::thread thread_;  // Last, so that it starts when all else is ready.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Producer>> Producer::Attach(ProducerOptions options, UniqueFd ring) {
  absl::StatusOr<std::unique_ptr<Gate>> gate = CompileGate(options.config);
  if (!gate.ok()) return gate.status();
  absl::StatusOr<std::unique_ptr<RingReader>> reader = RingReader::Attach(std::move(ring));
  if (!reader.ok()) return reader.status();
  absl::StatusOr<DumpRoot> root = DumpRoot::Claim(options.config.dump_path(), options.job);
  if (!root.ok()) return root.status();
  return std::make_unique<ThreadedProducer>(std::move(options), *std::move(gate), *std::move(root),
                                            *std::move(reader));
}

}  // namespace tensortap
