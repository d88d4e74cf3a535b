#include "client/link/ring_pump.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kMaxMessageBytes = 512 << 10;
// The trainer doesn't wake its reader for each record, so the ring is polled, and more slowly when
// it is quiet.
constexpr std::chrono::milliseconds kBusyPoll(1);
constexpr std::chrono::milliseconds kQuietPoll(50);
constexpr int kPollsUntilQuiet = 500;

}  // namespace

void ApplyProgress(const v1::RingProgress& progress, RingHeader& ring) {
  ring.finished_generation.store(progress.finished_generation());
  ring.read_cursor.store(progress.read_cursor());
  ring.flushed_ticket.store(progress.flushed_ticket());
  if (progress.is_gone()) ring.consumer_state.store(ConsumerState::kGone);
  AnnounceProgress(ring);
}

RingPump::RingPump(RingHeader& ring, AttachCall& call)
    : ring_(ring), call_(call), thread_([this] { Run(); }) {}

void RingPump::Finish() {
  finishing_ = true;
  RingDoorbell(ring_);
}

void RingPump::Run() {
  const char* const data = reinterpret_cast<const char*>(&ring_) + kRingDataOffset;
  const std::uint64_t capacity = ring_.capacity;
  v1::AttachRequest request;
  v1::RingBytes& bytes = *request.mutable_bytes();
  std::uint64_t sent = 0;
  for (int quiet_polls = kPollsUntilQuiet;;) {
    const std::uint32_t doorbell = ring_.doorbell.load();
    const bool is_last = finishing_;
    // A batch keeps its end until all of it is sent. If the end moved with each message, the daemon
    // might never reach a committed record.
    const std::uint64_t committed =
        sent < bytes.write_cursor() ? bytes.write_cursor() : ring_.write_cursor.load();
    const std::int64_t step = ring_.current_step.load();
    if (committed > sent || step != bytes.current_step()) {
      const std::uint64_t offset = sent % capacity;
      const std::uint64_t size = std::min({committed - sent, capacity - offset, kMaxMessageBytes});
      bytes.mutable_data()->assign(data + offset, size);
      bytes.set_write_cursor(committed);
      bytes.set_current_step(step);
      bytes.set_dropped_records(ring_.dropped_records.load());
      if (!call_.Send(request)) return;
      sent += size;
      if (size != 0) quiet_polls = 0;
    }
    if (is_last && sent >= ring_.write_cursor.load()) break;
    if (sent < committed || is_last) continue;
    quiet_polls = std::min(quiet_polls + 1, kPollsUntilQuiet);
    FutexWait(ring_.doorbell, doorbell, quiet_polls < kPollsUntilQuiet ? kBusyPoll : kQuietPoll);
  }
  call_.SayTrainerIsGone();
}

}  // namespace tensortap
