#include "daemon/session/ring_session.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/ring/record_check.h"
#include "daemon/step/selection_report.h"
#include "proto/abi/gate_board.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxBatchBytes = std::size_t{128} << 10;

constexpr std::string_view kExitedWhileRecording = "The process exited while recording was on.";
constexpr std::string_view kLost = "The process or its link died, or the daemon was stopped.";
constexpr std::string_view kLostWhileRecording =
    "The process or its link died, or the daemon was stopped, while recording was on.";

}  // namespace

RingSession::RingSession(SessionState& state, Takeover& takeover, StepFactory& factory)
    : state_(state), ring_(state.ring), run_(state.run), takeover_(takeover), factory_(factory) {
  state_.UpdateStatus();
  if (state_.options.resumes) {
    // Progress is shown first, or the trainer could take this daemon for a stalled one.
    AnnounceProgress(ring_.header());
  } else {
    takeover_.SaveCheckpoint();
    PublishFirstGate(ring_.header(), state_.config.gate());
  }
  AnnounceConsumerState(ring_.header(), ConsumerState::kAttached);
}

absl::Status RingSession::CatchUp() {
  if (!state_.options.resumes) return absl::OkStatus();
  absl::Status status = takeover_.RestoreCheckpoint();
  if (!status.ok()) return status;
  status = takeover_.Replay([this](const RingRecord& record) { return Handle(record); });
  Commit();
  state_.UpdateStatus();
  if (replayed_ticket_ != 0) Acknowledge(replayed_ticket_);
  return status;
}

std::size_t RingSession::batch_bytes() const {
  return std::min(kMaxBatchBytes, ring_.capacity() / 4);
}

absl::Status RingSession::DrainBatch() {
  const std::uint64_t start = ring_.position();
  const std::uint64_t limit = start + batch_bytes();
  while (true) {
    const absl::StatusOr<std::optional<RingRecord>> record = ring_.Next(limit);
    if (!record.ok()) return record.status();
    if (!record->has_value()) break;
    const RingRecord& next = **record;
    if (absl::Status status = Handle(next); !status.ok()) return status;
    // HandleFlush logs its own record, because that must happen before the acknowledgement.
    if (next.kind != RecordKind::kFlush) takeover_.Log(next);
  }
  if (ring_.position() != start) Commit();
  for (SessionListener* listener : state_.listeners) listener->Tick();
  if (state_.is_recording() || state_.storage.is_quiet()) state_.storage.RemoveSyncedJournals();
  state_.UpdateStatus();
  return absl::OkStatus();
}

absl::Status RingSession::Handle(const RingRecord& record) {
  switch (record.kind) {
    case RecordKind::kName:
      return run_.definitions.AddName(record.bytes);
    case RecordKind::kFrame:
      return run_.definitions.AddFrame(record.bytes);
    case RecordKind::kStack:
      return run_.definitions.AddStack(record.bytes);
    case RecordKind::kIdentity:
      return HandleIdentity(record.bytes);
    case RecordKind::kStart:
      return HandleStart(record.bytes);
    case RecordKind::kFlush:
      return HandleFlush(record);
    case RecordKind::kPayloadBegin:
      return HandlePayloadBegin(record.bytes);
    case RecordKind::kPayloadChunk:
      return HandlePayloadChunk(record);
    case RecordKind::kDeviceResults: {
      absl::Status status = run_.device.Settle(record.bytes);
      ApplyHeldRecords(/*force=*/false);
      return status;
    }
    default:
      if (std::optional<absl::Status> status = factory_.HandleOwnRecord(record)) return *status;
      return HandleValues(record);
  }
}

absl::Status RingSession::HandleIdentity(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto identity = reader.Read<IdentityRecord>();
  if (reader.overran() || identity.rank < kNoRank || identity.world_size < 1) {
    return absl::DataLossError("the rank or the world size is impossible");
  }
  run_.identity = identity;
  run_.has_sent_identity = true;
  const std::string warning = DescribeAbsentRanks(state_.config.config(), identity);
  if (!warning.empty()) run_.notices.SayOnce("rank", warning);
  return absl::OkStatus();
}

absl::Status RingSession::HandleStart(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto start = reader.Read<StartRecord>();
  if (reader.overran() || start.step < 0) return absl::DataLossError("a step number is impossible");
  ApplyHeldRecords(/*force=*/true);
  if (step_ && start.step != state_.ledger.number()) {
    EndStep("");
    takeover_.SaveCheckpoint();
    state_.storage.syncer().SyncChanges();
  }
  if (!step_) {
    step_ = factory_.Open(start);
    state_.open_step = step_.get();
  }
  if (step_) step_->Start();
  return absl::OkStatus();
}

absl::Status RingSession::HandleFlush(const RingRecord& record) {
  ByteReader reader(record.bytes);
  const auto flush = reader.Read<FlushRecord>();
  if (reader.overran() || flush.reason > FlushReason::kDiscardStep) {
    return absl::DataLossError("a flush is malformed");
  }
  ApplyHeldRecords(/*force=*/true);
  state_.ledger.NoteDropped(flush.dropped_records);
  const bool is_exit = flush.reason == FlushReason::kExit;
  state_.has_trainer_exited = is_exit;
  std::unique_ptr<StepSink> ended;  // It is freed only after the acknowledgement.
  if (flush.reason == FlushReason::kPause) {
    if (step_) step_->Pause();
  } else {
    state_.ledger.ForgetSkippedStep();
    if (step_) {
      ended = EndStep(is_exit && step_->is_recording() ? kExitedWhileRecording : "",
                      flush.reason == FlushReason::kDiscardStep);
    }
  }
  for (SessionListener* listener : state_.listeners) listener->Flush(is_exit);
  state_.StopTrainerAtLimit();
  state_.UpdateStatus();
  if (state_.is_replaying) {
    replayed_ticket_ = flush.ticket;
    return absl::OkStatus();
  }

  // Once it is acknowledged, the trainer may read or move the files. So the log must first make
  // sure that no successor writes the ended step again.
  if (!step_) takeover_.SaveCheckpoint();
  takeover_.Log(record);
  takeover_.CommitLog();
  // This comes before the answer, so that no folder vanishes once the job's command has returned.
  if (is_exit) state_.config.Retire();
  Acknowledge(flush.ticket);
  if (step_) {
    step_->AfterAnswer();
  } else {
    state_.storage.syncer().SyncChanges();
  }
  return absl::OkStatus();
}

absl::Status RingSession::HandlePayloadBegin(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto payload = reader.Read<PayloadBeginRecord>();
  std::vector<std::int64_t> shape(payload.rank);
  for (std::int64_t& size : shape) size = reader.Read<std::int64_t>();
  const bool is_sound = !reader.overran() && payload.payload != 0 && payload.rank <= kMaxTensorRank;
  std::unique_ptr<TensorEncoding> encoding =
      is_sound ? factory_.EncodingFor(payload.element_type, shape) : nullptr;
  if (encoding == nullptr) return absl::DataLossError("a payload has an impossible type or shape");
  if (step_) step_->BeginPayload(payload.payload, std::move(encoding));
  return absl::OkStatus();
}

absl::Status RingSession::HandlePayloadChunk(const RingRecord& record) {
  ByteReader reader(record.bytes);
  const auto chunk = reader.Read<PayloadChunkRecord>();
  if (reader.overran()) return absl::DataLossError("a chunk of a payload is malformed");
  if (step_) step_->AddChunk(chunk, record.elements);
  return absl::OkStatus();
}

absl::Status RingSession::HandleValues(const RingRecord& record) {
  const absl::StatusOr<TicketRange> tickets =
      CheckRecord(record.kind, record.bytes, run_.definitions);
  if (!tickets.ok()) return tickets.status();
  // Kernels' files are never held back, so the record that names their call must not be either.
  if (record.kind == RecordKind::kKernelOrigin || !run_.device.MustHold(*tickets)) {
    Apply(record.kind, record.bytes);
    return absl::OkStatus();
  }
  run_.device.Hold({.kind = record.kind,
                    .bytes = std::string(record.bytes),
                    .tickets = *tickets,
                    .ring_cursor = ring_.record_start()});
  ApplyHeldRecords(/*force=*/false);
  return absl::OkStatus();
}

void RingSession::Apply(RecordKind kind, std::string_view bytes) {
  if (step_) return step_->Apply(kind, bytes);
  for (SessionListener* listener : state_.listeners) listener->ApplyBetweenSteps(kind, bytes);
}

void RingSession::ApplyHeldRecords(bool force) {
  while (const std::optional<DeviceQueue::HeldRecord> record = run_.device.Pop(force)) {
    Apply(record->kind, record->bytes);
  }
}

std::unique_ptr<StepSink> RingSession::EndStep(std::string_view cut_short, bool discards) {
  for (SessionListener* listener : state_.listeners) listener->BeforeStepEnds();
  discards ? step_->Discard() : step_->End(cut_short);
  state_.open_step = nullptr;
  for (SessionListener* listener : state_.listeners) listener->AfterStepEnds();
  return std::move(step_);
}

void RingSession::Commit() {
  if (step_) step_->Commit();
  for (SessionListener* listener : state_.listeners) listener->Commit();
  takeover_.CommitLog();
  // Records that are held back or half read are not in the journal yet, so they stay in the ring,
  // unless that would leave the trainer too little room to send the rest.
  const std::uint64_t position = ring_.position();
  const std::uint64_t unjournalled = run_.device.oldest_ring_cursor().value_or(
      ring_.is_inside_record() ? ring_.record_start() : position);
  ring_.Release(position - unjournalled > ring_.capacity() / 4 ? position : unjournalled);
}

void RingSession::Acknowledge(std::uint64_t ticket) {
  ring_.header().flushed_ticket.store(ticket);
  AnnounceProgress(ring_.header());
}

void RingSession::Finish(const absl::Status& fault) {
  std::string cause(kLost);
  if (!fault.ok()) {
    cause = absl::StrCat("The daemon stopped reading the ring of process ", run_.trainer.pid(),
                         ", because ", fault.message(), ".");
    run_.notices.Say(absl::StrCat(
        cause,
        " The records up to that point are written, but this process will record nothing more. "
        "Check that the trainer and tensortapd are from the same release."));
  }
  ApplyHeldRecords(/*force=*/true);
  if (state_.is_recording()) state_.ledger.NoteDropped(ring_.header().dropped_records.load());
  for (SessionListener* listener : state_.listeners) {
    listener->BeforeFinish(state_.has_trainer_exited ? std::string_view() : cause);
  }
  if (step_) {
    const std::string_view cut_short = fault.ok() ? kLostWhileRecording : cause;
    EndStep(step_->is_recording() ? cut_short : "");
  }
  for (SessionListener* listener : state_.listeners) listener->Flush(/*is_last=*/true);
  if (fault.ok()) {
    state_.WarnIfNothingWasRecorded();
  } else {
    run_.notices.set_problem(cause);
  }
  state_.Close();
}

}  // namespace tensortap
