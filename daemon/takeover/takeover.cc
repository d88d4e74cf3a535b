#include "daemon/takeover/takeover.h"

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/files/folder.h"
#include "common/formats/manifest/manifest.h"
#include "common/recovery/recover_step.h"
#include "daemon/ring/byte_reader.h"

namespace tensortap {
namespace {

// A replay shows progress after this many records, so that the trainer goes on waiting.
constexpr std::uint64_t kRecordsPerKeepAlive = 1024;

bool IsAboutSteps(RecordKind kind) {
  return kind == RecordKind::kIdentity || kind == RecordKind::kStart || kind == RecordKind::kFlush;
}

// A step that was open when its daemon died, and that can't be replayed. Its files are rebuilt from
// the journal, and the records that come for it afterwards are only counted.
class InterruptedStep final : public StepSink {
 public:
  // Stands for the ledger's current step. The references must outlive it.
  InterruptedStep(SessionState& state, const ReplayLog& log, const InheritedStep& inherited)
      : state_(state), log_(log) {
    if (!inherited.diverted_index) return;
    DumpRoot& root = *state.config.root();
    StepLedger& ledger = state.ledger;
    root.ResumeDiversion(ledger.rank(), *inherited.diverted_index);
    absl::StatusOr<Folder> folder =
        root.OpenRankFolder(ledger.number(), ledger.rank(), *inherited.diverted_index);
    if (!folder.ok()) return;
    folder_ = *std::move(folder);
    ledger.NoteFolder(root.folder(), ledger.rank(), ledger.number());
  }

  void Start() override {}
  void Pause() override {
    if (!state_.is_replaying) Publish().IgnoreError();
  }

  void End(std::string_view /*cut_short*/) override {
    const absl::Status status = Publish();
    if (folder_ && (status.ok() || (absl::IsDataLoss(status) && !folder_->Has(kManifestName)))) {
      state_.storage.syncer().RetireJournal(state_.config.root()->folder(), *folder_);
    }
    state_.ledger.CountEndedStep({}, folder_ ? &*folder_ : nullptr, status, state_.keep_alive);
  }

  void Apply(RecordKind /*kind*/, std::string_view /*record*/) override {}
  bool Admit(std::uint64_t /*file_bytes*/) override { return false; }
  void EndReplay() override { Pause(); }
  [[nodiscard]] bool is_recording() const override { return false; }

 private:
  // These two return DataLoss if the daemon died before it had written anything of the step.
  absl::Status RebuildFiles() {
    absl::Status lost = absl::DataLossError("the daemon died before it had begun a step's files");
    if (!folder_) return lost;
    const Gap cause{.reason = kGapDaemonDied,
                    .detail =
                        "The daemon died in this step, which was too large to replay or was of "
                        "level L2. The records that came after that were not written.",
                    .count = log_.lost_records() + state_.ledger.dropped_in_step()};
    // The journal is kept until the rebuilt files are synced.
    const absl::StatusOr<Recovery> recovery =
        RecoverStep(*folder_, {.cause = cause,
                               .is_known_incomplete = true,
                               .keeps_journal = true,
                               .keep_alive = state_.keep_alive});
    if (!recovery.ok()) return recovery.status();
    return folder_->Has(kManifestName) ? absl::OkStatus() : lost;
  }

  absl::Status Publish() {
    absl::Status status = RebuildFiles();
    if (!absl::IsDataLoss(status)) state_.storage.ReportWriteError(status);
    state_.run.notices.SayOnce(
        "interrupted",
        absl::StrCat(
            "Step ", state_.ledger.number(),
            " lacks what came after the daemon died. A new daemon has taken over, but it cannot "
            "continue a step that is very large or of level L2. Later steps are recorded."));
    return status;
  }

  SessionState& state_;
  const ReplayLog& log_;
  std::optional<Folder> folder_;  // It is unset if the step never got a folder.
};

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
                                    const Handler& handle) const {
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
