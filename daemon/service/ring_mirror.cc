#include "daemon/service/ring_mirror.h"

#include <cerrno>
#include <chrono>
#include <cstring>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {

absl::StatusOr<std::unique_ptr<RingMirror>> RingMirror::Create(std::uint64_t capacity,
                                                               ProgressListener on_progress) {
  std::unique_ptr<RingMemory> memory = RingMemory::Create(capacity);
  if (memory == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("Can't make a ring of ", capacity, " bytes: ", std::strerror(errno)));
  }
  memory->header().producer_waiting.store(1);
  return std::make_unique<RingMirror>(std::move(memory), std::move(on_progress));
}

RingMirror::RingMirror(std::unique_ptr<RingMemory> memory, ProgressListener on_progress)
    : memory_(std::move(memory)),
      on_progress_(std::move(on_progress)),
      reporter_([this](const std::stop_token& stop) { ReportProgress(stop); }) {}

RingMirror::~RingMirror() {
  reporter_.request_stop();
  AnnounceProgress(memory_->header());
}

absl::Status RingMirror::Append(const v1::RingBytes& bytes) {
  RingHeader& header = memory_->header();
  if (received_ + bytes.data().size() - header.read_cursor.load() > memory_->capacity()) {
    return absl::DataLossError("The link sent more than its ring holds.");
  }
  memory_->CopyIn(received_, std::as_bytes(std::span(bytes.data())));
  received_ += bytes.data().size();
  header.current_step.store(bytes.current_step());
  header.dropped_records.store(bytes.dropped_records());
  if (bytes.write_cursor() <= received_) header.write_cursor.store(bytes.write_cursor());
  RingDoorbell(header);
  return absl::OkStatus();
}

void RingMirror::ReportProgress(const std::stop_token& stop) const {
  RingHeader& header = memory_->header();
  for (std::uint32_t reported = 0; !stop.stop_requested();) {
    FutexWait(header.progress, reported, std::chrono::seconds(1));
    if (const std::uint32_t now = header.progress.load(); std::exchange(reported, now) == now) {
      continue;
    }
    v1::RingProgress progress;
    progress.set_is_gone(header.consumer_state.load() == ConsumerState::kGone);
    progress.set_flushed_ticket(header.flushed_ticket.load());
    progress.set_read_cursor(header.read_cursor.load());
    progress.set_finished_generation(header.finished_generation.load());
    on_progress_(std::move(progress));
  }
}

}  // namespace tensortap
