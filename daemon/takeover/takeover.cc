#include "daemon/takeover/takeover.h"

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/takeover/interrupted_step.h"

namespace tensortap {
namespace {

// A replay shows progress after this many records, so that the trainer goes on waiting.
constexpr std::uint64_t kRecordsPerKeepAlive = 1024;

bool IsAboutSteps(RecordKind kind) {
  return kind == RecordKind::kIdentity || kind == RecordKind::kStart || kind == RecordKind::kFlush;
}

}  // namespace

void Takeover::Log(const RingRecord& record) {
  log_.Add(record);
  if (is_step_interrupted_ && AddsAnEntry(record.kind)) log_.CountLostRecord();
}

void Takeover::SaveCheckpoint() {
  if (state_.is_replaying) return;
  inherited_.reset();
  if (log_.is_kept())
    log_.Checkpoint(state_.Save().SerializeAsString(), state_.ring.record_start());
}

absl::Status Takeover::RestoreCheckpoint() {
  const absl::StatusOr<std::string> bytes = log_.ReadCheckpoint();
  saved::Checkpoint checkpoint;
  if (!bytes.ok() || !checkpoint.ParseFromString(*bytes)) {
    return absl::DataLossError("its checkpoint is damaged");
  }
  state_.Restore(checkpoint);
  if (const DumpRoot* root = state_.config.root()) {
    state_.storage.syncer().AdoptJournals(root->folder(), RankFolderName(state_.ledger.rank()));
    state_.storage.syncer().SyncChanges();
  }
  return absl::OkStatus();
}

absl::Status Takeover::Replay(const Handler& handle) {
  inherited_ = {.diverted_index = log_.diverted_index(),
                .is_replayable = log_.is_step_replayable(),
                .payloads = {}};
  absl::Status status = log_.ReplayRecords([this](RecordKind kind, std::string_view record) {
    if (kind == RecordKind::kPayloadChunk) {
      inherited_->payloads.insert(ByteReader(record).Read<LoggedChunk>().chunk.payload);
    }
    return absl::OkStatus();
  });
  std::uint64_t count = 0;
  const ReplayLog::Visitor replay = [&](RecordKind kind, std::string_view record) {
    if (++count % kRecordsPerKeepAlive == 0) state_.keep_alive();
    return ReplayRecord(kind, record, handle);
  };
  state_.is_replaying = true;
  state_.run.notices.set_muted(true);
  if (status.ok()) status = log_.ReplayDefinitions(replay);
  if (status.ok()) status = log_.ReplayRecords(replay);
  state_.is_replaying = false;
  state_.run.notices.set_muted(false);
  for (SessionListener* listener : state_.listeners) listener->EndReplay();
  if (state_.open_step != nullptr) state_.open_step->EndReplay();
  return status;
}

absl::Status Takeover::ReplayRecord(RecordKind kind, std::string_view bytes,
                                    const Handler& handle) {
  if (is_step_interrupted_ && !IsAboutSteps(kind)) return absl::OkStatus();
  if (kind != RecordKind::kPayloadChunk) return handle({.kind = kind, .bytes = bytes});
  const auto [chunk, element_bytes] = ByteReader(bytes).Read<LoggedChunk>();
  if (element_bytes > MaxFragmentBody(state_.ring.capacity())) {
    return absl::DataLossError("its replay log has a chunk of an impossible length");
  }
  if (state_.open_step != nullptr) state_.open_step->ReplayChunk(chunk, element_bytes);
  return absl::OkStatus();
}

std::unique_ptr<StepSink> Takeover::OpenInterruptedStep() {
  is_step_interrupted_ = true;
  return std::make_unique<InterruptedStep>(state_, log_, *TakeInheritedStep());
}

// A busy job would need the memory again at once, so it is given back only when the job is quiet.
void Takeover::Tick() {
  if (state_.open_step == nullptr && state_.storage.is_quiet()) log_.Trim();
}

}  // namespace tensortap
