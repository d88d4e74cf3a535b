#include "daemon/session/ring_session.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/json/json_text.h"
#include "common/formats/tensor/npy_file.h"
#include "common/formats/tensor/torch_archive.h"
#include "daemon/dump/selection_report.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/ring/record_check.h"
#include "proto/abi/gate_board.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxBatchBytes = std::size_t{128} << 10;
constexpr std::size_t kMaxFrameBytes = std::size_t{512} << 10;
constexpr std::uint64_t kTensorFileOverhead = 1024;  // About what surrounds the elements.

constexpr std::string_view kExited = "The process exited while recording was on.";
constexpr std::string_view kGone = "The process or its link died, or the daemon was stopped.";
constexpr std::string_view kVanished =
    "The process or its link died, or the daemon was stopped, while recording was on.";

template <typename Encoding>
std::unique_ptr<TensorEncoding> EncodingFor(ElementType type, std::span<const std::int64_t> shape) {
  std::optional<Encoding> encoding = Encoding::For(type, shape);
  return encoding ? std::make_unique<Encoding>(*std::move(encoding)) : nullptr;
}

// The kinds that each complete an entry of "data".
bool EndsAnEntry(RecordKind kind) {
  return kind == RecordKind::kExit || kind == RecordKind::kParameterGradient ||
         kind == RecordKind::kDebugEntry || kind == RecordKind::kKernelFileBegin;
}

void CopySightings(const RunTally& tally, v1::ProcessStatus& status) {
  if (tally.first_non_finite) *status.mutable_first_non_finite() = *tally.first_non_finite;
  if (tally.first_nan) *status.mutable_first_nan() = *tally.first_nan;
}

}  // namespace

RingSession::RingSession(ProducerOptions options, const ConfigShelf& configs, RingReader& ring,
                         ReplayLog& log, StatusBoard& board, std::shared_ptr<UnsyncedPaths> changes)
    : options_(std::move(options)),
      configs_(configs),
      ring_(ring),
      log_(log),
      board_(board),
      run_(Notices(options_.notify), Dialect::Of(options_.trainer.framework())),
      budget_(options_.limits, options_.allowed_roots),
      reserve_(options_.limits.min_free_bytes),
      syncer_(std::move(changes)) {
  if (const v1::Trainer& trainer = options_.trainer; trainer.has_rank() && trainer.rank() >= 0) {
    identity_ = {.rank = trainer.rank(), .world_size = std::max(trainer.world_size(), 1)};
  }
  Select(kFirstGeneration);
  MakeCheckSink();
  UpdateStatus();
  if (options_.resumes) {
    AnnounceProgress(ring_.header());  // First, or the trainer could take this daemon for stalled.
  } else {
    SaveCheckpoint();
    PublishFirstGate(ring_.header(), gate());
  }
  AnnounceConsumerState(ring_.header(), ConsumerState::kAttached);
}

bool RingSession::Select(std::uint32_t generation) {
  if (generation == generation_) return true;
  std::shared_ptr<const ConfigShelf::Entry> config = configs_.Find(generation);
  if (config == nullptr) return false;
  if (run_.tally.overflows != 0) overflows_[generation_] = run_.tally.overflows;
  generation_ = generation;
  selection_ = std::make_shared<Selection>(config->config, *config->gate, config->root.get(),
                                           run_.definitions.names());
  config_ = std::move(config);
  run_.tally.overflows = overflows_.contains(generation) ? overflows_[generation] : 0;
  run_.tally.overflow_limit.reset();
  if (const std::int64_t limit = config_->config.overflow_nums(); limit >= 0) {
    run_.tally.overflow_limit = std::max<std::int64_t>(limit, 1);
  }
  return true;
}

std::string RingSession::job_name() const {
  return JobName(options_.trainer, identity_.rank != kNoRank);
}

std::function<void()> RingSession::KeepAlive() const {
  return [&header = ring_.header()] { AnnounceProgress(header); };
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
    if (next.kind != RecordKind::kFlush) log_.Add(next);
    if (interrupted_ && EndsAnEntry(next.kind)) log_.CountLostRecord();
  }
  if (ring_.position() != start) Commit();
  TendEndedStep();
  TendFlight();
  WatchForHang();
  TendStorage();
  UpdateStatus();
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
      return HandleFlush(record.bytes);
    case RecordKind::kPayloadBegin:
      return HandlePayloadBegin(record.bytes);
    case RecordKind::kPayloadChunk:
      return HandlePayloadChunk(record);
    case RecordKind::kKernelFileBegin:
      return HandleKernelFileBegin(record.bytes);
    case RecordKind::kKernelFileData:
      return HandleKernelFileData(record);
    case RecordKind::kKernelFileEnd:
      return HandleKernelFileEnd(record.bytes);
    case RecordKind::kDeviceResults: {
      absl::Status status = run_.device.Settle(record.bytes);
      ApplyHeldRecords(/*force=*/false);
      return status;
    }
    default:
      return HandleValues(record);
  }
}

absl::Status RingSession::HandleIdentity(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto identity = reader.Read<IdentityRecord>();
  if (reader.overran() || identity.rank < kNoRank || identity.world_size < 1) {
    return absl::DataLossError("the rank or the world size is impossible");
  }
  identity_ = identity;
  has_identity_ = true;
  if (const std::string text = DescribeAbsentRanks(config_->config, identity); !text.empty()) {
    run_.notices.SayOnce("rank", text);
  }
  return absl::OkStatus();
}

absl::Status RingSession::HandleStart(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto start = reader.Read<StartRecord>();
  const std::int64_t step = start.step;
  if (reader.overran() || step < 0) return absl::DataLossError("a step number is impossible");
  ApplyHeldRecords(/*force=*/true);
  if (has_open_step() && step != step_number_) {
    EndStep("");
    SaveCheckpoint();
    syncer_.SyncChanges();
  }
  if (interrupted_) return absl::OkStatus();
  if (checks_) {
    if (!is_checking() && gate().Selects(step, identity_.rank)) OpenCheckStep(step);
    is_recording_ = is_checking();
    return absl::OkStatus();
  }
  if (!step_ && !Select(start.generation)) {
    // The daemon was so far behind that the config has been replaced since.
    run_.notices.SayOnce("generation", absl::StrCat("Step ", step,
                                                    " was not written, since the "
                                                    "job was reconfigured before it was read."));
    NoteUnwritten(step);
    return absl::OkStatus();
  }
  if (has_finished()) ring_.header().finished_generation.store(generation_);
  if (has_finished() || is_recording_) return absl::OkStatus();
  if (!step_) {
    if (!gate().Selects(step, identity_.rank)) return absl::OkStatus();
    if (inheritance_ && !inheritance_->is_replayable) {
      InterruptStep(step);
      return absl::OkStatus();
    }
    if (SkipsForLackOfRoom(step)) return absl::OkStatus();
    OpenStep(step);
  }
  is_recording_ = true;
  reserve_.ForgetAllowance();
  AdmitToDisk({});
  ReportWriteError(PublishStep(""));
  step_->output().ReleaseRetiredFiles();
  return absl::OkStatus();
}

absl::Status RingSession::HandleFlush(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto flush = reader.Read<FlushRecord>();
  if (reader.overran() || flush.reason > FlushReason::kExit) {
    return absl::DataLossError("a flush is malformed");
  }
  ApplyHeldRecords(/*force=*/true);
  dropped_records_ = std::max(dropped_records_, flush.dropped_records);
  has_said_goodbye_ = flush.reason == FlushReason::kExit;
  if (flush.reason != FlushReason::kPause) skipped_step_.reset();
  std::unique_ptr<StepRecorder> ended;
  if (step_ && flush.reason == FlushReason::kPause) {
    is_recording_ = false;
    ReportWriteError(PublishStep(""));
  } else if (is_checking() && flush.reason == FlushReason::kPause) {
    is_recording_ = false;
  } else if (interrupted_ && flush.reason == FlushReason::kPause) {
    PublishInterruptedStep(/*is_last=*/false);
  } else if (has_open_step()) {
    ended = EndStep(flush.reason == FlushReason::kExit && is_recording_ ? kExited : "");
  }
  if (has_said_goodbye_) CloseEndedStep();
  PublishEndedStep();
  if (has_finished()) ring_.header().finished_generation.store(generation_);
  UpdateStatus();
  if (is_replaying_) {
    replayed_ticket_ = flush.ticket;
    return absl::OkStatus();
  }
  // Once it has its answer the trainer may read or move the files, so this is never done again.
  if (!has_open_step()) SaveCheckpoint();
  log_.Add({.kind = RecordKind::kFlush, .bytes = bytes});
  log_.Commit(ring_);
  Answer(flush.ticket);

  // The trainer has its answer; now the step can be synced, and the pages of replaced files can go.
  if (!has_open_step()) syncer_.SyncChanges();
  if (step_) step_->output().ReleaseRetiredFiles();
  return absl::OkStatus();
}

void RingSession::Answer(std::uint64_t ticket) {
  ring_.header().flushed_ticket.store(ticket);
  AnnounceProgress(ring_.header());
}

absl::Status RingSession::HandlePayloadBegin(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto payload = reader.Read<PayloadBeginRecord>();
  std::vector<std::int64_t> shape(payload.rank);
  for (std::int64_t& size : shape) size = reader.Read<std::int64_t>();
  const bool is_sound = !reader.overran() && payload.payload != 0 && payload.rank <= kMaxTensorRank;
  const auto encoding_for =
      run_.dialect.saves_npy || checks_ ? EncodingFor<NpyFile> : EncodingFor<TorchArchive>;
  std::unique_ptr<TensorEncoding> encoding =
      is_sound ? encoding_for(payload.element_type, shape) : nullptr;
  if (encoding == nullptr) return absl::DataLossError("a payload has an impossible type or shape");
  if ((step_ || is_checking()) &&
      !AdmitToDisk({.files = 1, .later_bytes = encoding->element_bytes()})) {
    return absl::OkStatus();
  }
  if (is_checking() && checks_->tensors() != nullptr) {
    checks_->tensors()->BeginPayload(payload.payload, std::move(encoding));
    return absl::OkStatus();
  }
  if (!step_ || !IsWithinBudget(encoding->element_bytes() + kTensorFileOverhead))
    return absl::OkStatus();
  StepOutput& output = step_->output();
  encoding = output.inherited_tensors().Begin(payload.payload, std::move(encoding));
  if (encoding != nullptr) output.tensors().BeginPayload(payload.payload, std::move(encoding));
  return absl::OkStatus();
}

absl::Status RingSession::HandlePayloadChunk(const RingRecord& record) {
  ByteReader reader(record.bytes);
  const auto chunk = reader.Read<PayloadChunkRecord>();
  if (reader.overran()) return absl::DataLossError("a chunk of a payload is malformed");
  TensorFiles* files = is_checking() ? checks_->tensors() : nullptr;
  if (step_) files = &step_->output().tensors();
  // An .npy file may widen its elements.
  const std::uint64_t bytes =
      (record.elements[0].size() + record.elements[1].size()) * (run_.dialect.saves_npy ? 2 : 1);
  if (files != nullptr && AdmitToDisk({.bytes = bytes}))
    files->AddChunk(chunk.payload, chunk.offset, record.elements);
  return absl::OkStatus();
}

absl::Status RingSession::HandleValues(const RingRecord& record) {
  const absl::StatusOr<TicketRange> tickets =
      CheckRecord(record.kind, record.bytes, run_.definitions);
  if (!tickets.ok()) return tickets.status();
  if (!run_.device.MustHold(*tickets)) {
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
  if (is_checking()) ApplyToCheck(kind, bytes);
  if (!step_ && kind == RecordKind::kCutShort) NoteEarlyEnd(bytes.substr(0, kMaxNameBytes));
  if (!step_ || run_.tally.at_overflow_limit()) return;
  if (!IsWithinBudget()) {
    if (EndsAnEntry(kind)) budget_.CountRefusedRecord();
    return;
  }
  step_->Apply(kind, bytes);
  if (run_.tally.at_overflow_limit()) {
    // The step stays open, since the last record's payloads may be yet to come.
    step_->ForgetOpenCalls();
    is_recording_ = false;
    ReportWriteError(PublishStep(""));
    ring_.header().finished_generation.store(generation_);
  } else if (step_->output().journal().uncommitted_bytes() > kMaxFrameBytes) {
    ReportWriteError(step_->Commit());
    AnnounceProgress(ring_.header());
  }
}

bool RingSession::IsWithinBudget(std::uint64_t file_bytes) {
  if (holds_open_step()) return true;
  if (budget_.is_cut() || !AdmitToDisk({})) return false;
  if (budget_.Admit(step_->output().journal().size(), file_bytes)) return true;
  step_->ForgetOpenCalls();
  problem_ = budget_.Notice();
  run_.notices.SayOnce("budget", problem_);
  return false;
}

void RingSession::ApplyHeldRecords(bool force) {
  while (const std::optional<DeviceQueue::HeldRecord> record = run_.device.Pop(force)) {
    Apply(record->kind, record->bytes);
  }
}

void RingSession::Commit() {
  if (step_) {
    ReportWriteError(step_->Commit());
    ReportWriteError(step_->first_write_error());
  }
  if (ended_ && ended_->has_news) ReportWriteError(ended_->recorder->Commit());
  log_.Commit(ring_);
  // What is held back or half read isn't journalled, so it stays in the ring, unless that would
  // leave the producer too little room to send the rest.
  const std::uint64_t position = ring_.position();
  const std::uint64_t unjournalled = run_.device.oldest_ring_cursor().value_or(
      ring_.is_inside_record() ? ring_.record_start() : position);
  ring_.Release(position - unjournalled > ring_.capacity() / 4 ? position : unjournalled);
}

void RingSession::Finish(const absl::Status& fault) {
  std::string cause(kVanished);
  if (!fault.ok()) {
    cause = absl::StrCat("The daemon stopped reading the ring of process ", options_.trainer.pid(),
                         ", because ", fault.message(), ".");
    run_.notices.Say(absl::StrCat(cause, " What came before is written; nothing more will be."));
  }
  ApplyHeldRecords(/*force=*/true);
  if (is_recording_) {
    dropped_records_ = std::max(dropped_records_, ring_.header().dropped_records.load());
  }
  TendFlight();
  if (!has_said_goodbye_) NoteEarlyEnd(fault.ok() ? kGone : cause);
  if (has_open_step()) EndStep(is_recording_ ? cause : "");
  CloseEndedStep();
  // A launcher or a loader's worker may make a debugger just by importing the script.
  const std::int64_t last_step = ring_.header().current_step.load();
  if (!has_opened_a_step_ && !options_.config.idle() && fault.ok() &&
      gate().task != Task::kMonitor && (has_identity_ || last_step != 0)) {
    const std::string text = DescribeUnreachedSteps(options_.config, identity_, last_step);
    if (!text.empty()) run_.notices.Say(text);
  }
  if (!fault.ok()) problem_ = cause;
  UpdateStatus();
  checks_.reset();
  window_ = {};
  selection_.reset();
  config_.reset();
  std::string().swap(remains_.buffer);
  UpdateStatus();
}

void RingSession::ReportWriteError(const absl::Status& status) {
  if (status.ok()) return;
  problem_ = SingleLine(status.message());
  run_.notices.SayOnce(
      "write", absl::StrCat("The dump can't be written: ", status.message(),
                            ". Training goes on, and writing is tried again at each stop() and "
                            "step(). Check the disk; each ",
                            checks_ ? "missing.csv" : "manifest.json", " says what is missing."));
}

void RingSession::UpdateStatus() {
  board_.Update([this](v1::ProcessStatus& status) {
    const RunTally& tally = run_.tally;
    if (status.job().empty() || identity_.rank != (status.has_rank() ? status.rank() : kNoRank)) {
      status.set_job(job_name());
      status.clear_rank();
      if (identity_.rank != kNoRank) status.set_rank(identity_.rank);
    }
    status.set_world_size(identity_.world_size);
    status.set_state(is_recording_ ? v1::ProcessStatus::STATE_RECORDING
                                   : v1::ProcessStatus::STATE_IDLE);
    if (has_said_goodbye_) status.set_state(v1::ProcessStatus::STATE_EXITED);
    if (const std::string_view quoted = tally.last_call; !quoted.empty()) {
      status.set_last_call(quoted.substr(1, quoted.size() - 2));
    }
    status.set_calls(tally.calls);
    status.set_calls_in_step(step_ ? tally.calls - calls_before_step_ : 0);
    status.set_records_written(tally.records);
    status.set_problem(problem_);
    if (is_flying() || status.has_flight()) {
      status.mutable_flight()->set_steps_held(window_.steps_held());
      status.mutable_flight()->set_bytes_held(window_.bytes_held());
    }
    if (checks_ && checks_->alerts() != nullptr) *status.mutable_alerts() = *checks_->alerts();
    CopySightings(tally, status);
  });
}

}  // namespace tensortap
