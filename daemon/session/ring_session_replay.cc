// How a RingSession leaves what a successor needs, and takes over from a daemon that died.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/journal/spare_journal.h"
#include "daemon/output/earlier_run.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/session/ring_session.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

// Between two signs of life, which keep the trainer waiting.
constexpr std::uint64_t kRecordsPerSign = 1024;

saved::FilterReport Pack(const FilterReport::Memory& memory) {
  saved::FilterReport report;
  for (const bool matched : memory.matched) report.add_matched(matched);
  for (const auto& [entry, nearest] : memory.nearest) {
    saved::FilterReport::Hint& hint = *report.add_hints();
    hint.set_entry(entry);
    hint.mutable_nearest()->Assign(nearest.begin(), nearest.end());
  }
  report.set_announced(memory.announced);
  return report;
}

FilterReport::Memory Unpack(const saved::FilterReport& report) {
  FilterReport::Memory memory{.matched = {report.matched().begin(), report.matched().end()},
                              .nearest = {},
                              .announced = report.announced()};
  for (const saved::FilterReport::Hint& hint : report.hints()) {
    memory.nearest[hint.entry()].assign(hint.nearest().begin(), hint.nearest().end());
  }
  return memory;
}

bool IsAboutSteps(RecordKind kind) {
  return kind == RecordKind::kIdentity || kind == RecordKind::kStart || kind == RecordKind::kFlush;
}

}  // namespace

// It is as of the start of the record in hand, which does no harm if it is handled again.
void RingSession::SaveCheckpoint() {
  if (is_replaying_) return;
  inheritance_.reset();
  if (!log_.is_kept()) return;
  UpdateStatus();
  saved::Checkpoint state;
  *state.mutable_status() = board_.Said();
  state.set_generation(generation_);
  state.mutable_overflows()->insert(overflows_.begin(), overflows_.end());
  (*state.mutable_overflows())[generation_] = run_.tally.overflows;
  state.set_rank(identity_.rank);
  state.set_world_size(identity_.world_size);
  state.set_has_identity(has_identity_);
  if (has_opened_a_step_) {
    saved::Step& step = *state.mutable_last_step();
    step.set_number(step_number_);
    step.set_rank(step_rank_);
    step.set_diversion(config_->root == nullptr ? 0 : config_->root->diversion());
  }
  state.set_last_step_is_lingering(ended_.has_value());
  if (skipped_step_) state.set_skipped_step(*skipped_step_);
  state.set_dropped_records(dropped_records_);
  state.mutable_unwritten_steps()->Assign(unwritten_steps_.begin(), unwritten_steps_.end());
  state.mutable_topics()->Assign(run_.notices.topics().begin(), run_.notices.topics().end());
  state.set_missing_said(run_.missing_said);
  state.set_damaged_kernel_files(run_.tally.damaged_kernel_files);
  state.set_time(run_.time);
  *state.mutable_filter_report() = Pack(selection_->report.Save());
  *state.mutable_budget() = budget_.saved();
  *state.mutable_last_folder() = trail_.saved();
  log_.Checkpoint(state.SerializeAsString(), ring_.record_start());
}

void RingSession::Restore(const saved::Checkpoint& state) {
  const bool has_config = Select(state.generation());
  overflows_.insert(state.overflows().begin(), state.overflows().end());
  RunTally& tally = run_.tally;
  tally.overflows = overflows_[generation_];
  const v1::ProcessStatus& status = state.status();
  tally.calls = status.calls();
  tally.records = status.records_written();
  if (!status.last_call().empty()) tally.last_call = '"' + status.last_call() + '"';
  if (status.has_first_non_finite()) tally.first_non_finite = status.first_non_finite();
  if (status.has_first_nan()) tally.first_nan = status.first_nan();
  tally.damaged_kernel_files = state.damaged_kernel_files();
  board_.Update([&](v1::ProcessStatus& own) { own = status; });
  problem_ = status.problem();

  identity_ = {.rank = std::max(state.rank(), kNoRank),
               .world_size = std::max(state.world_size(), 1)};
  has_identity_ = state.has_identity();
  has_opened_a_step_ = state.has_last_step();
  if (state.has_skipped_step()) skipped_step_ = state.skipped_step();
  dropped_records_ = state.dropped_records();
  unwritten_steps_.assign(state.unwritten_steps().begin(), state.unwritten_steps().end());
  for (const std::string& topic : state.topics()) run_.notices.AddTopic(topic);
  run_.missing_said = state.missing_said();
  if (IsTimeFolderName(state.time())) run_.time = state.time();
  budget_.saved() = state.budget();
  trail_.saved() = state.last_folder();
  if (checks_ && checks_->alerts() != nullptr) *checks_->alerts() = status.alerts();
  if (!has_config) return;

  selection_->report.Restore(Unpack(state.filter_report()));
  if (config_->root == nullptr || !state.has_last_step()) return;
  const saved::Step& last = state.last_step();
  step_number_ = last.number();
  step_rank_ = last.rank();
  DumpRoot& root = *config_->root;
  root.ResumeDiversion(last.rank(), last.diversion());
  SpareJournal::RemoveAbandoned(root.folder());
  if (!state.last_step_is_lingering()) return;
  const absl::StatusOr<Folder> folder =
      root.OpenRankFolder(last.number(), last.rank(), last.diversion());
  if (!folder.ok()) return;
  const absl::Status status_of_step = CloseLingeringStep(*folder, !log_.folder(), KeepAlive());
  ReportWriteError(status_of_step);
  if (status_of_step.ok()) syncer_.RetireJournal(root.folder(), *folder);
}

absl::Status RingSession::CatchUp() {
  if (!options_.resumes) return absl::OkStatus();
  const absl::StatusOr<std::string> bytes = log_.ReadCheckpoint();
  saved::Checkpoint state;
  if (!bytes.ok() || !state.ParseFromString(*bytes)) {
    return absl::DataLossError("its checkpoint is damaged");
  }
  Restore(state);
  if (config_->root != nullptr) {
    syncer_.AdoptJournals(config_->root->folder(), RankFolderName(step_rank_));
    syncer_.SyncChanges();
  }

  inheritance_ = {.folder = log_.folder(), .is_replayable = !log_.is_abridged(), .payloads = {}};
  absl::Status status = log_.ReplayRecords([this](RecordKind kind, std::string_view record) {
    if (kind == RecordKind::kPayloadChunk) {
      inheritance_->payloads.insert(ByteReader(record).Read<LoggedChunk>().chunk.payload);
    }
    return absl::OkStatus();
  });
  std::uint64_t count = 0;
  const ReplayLog::Visitor replay = [&](RecordKind kind, std::string_view record) {
    if (++count % kRecordsPerSign == 0) AnnounceProgress(ring_.header());
    return Replay(kind, record);
  };
  is_replaying_ = true;
  run_.notices.set_muted(true);
  if (status.ok()) status = log_.ReplayDefinitions(replay);
  if (status.ok()) status = log_.ReplayRecords(replay);
  EndReplay();
  return status;
}

absl::Status RingSession::Replay(RecordKind kind, std::string_view bytes) {
  if (interrupted_ && !IsAboutSteps(kind)) return absl::OkStatus();
  if (kind != RecordKind::kPayloadChunk) return Handle({.kind = kind, .bytes = bytes});
  const auto [chunk, element_bytes] = ByteReader(bytes).Read<LoggedChunk>();
  if (element_bytes > MaxFragmentBody(ring_.capacity())) {
    return absl::DataLossError("its replay log has a chunk of an impossible length");
  }
  if (!step_) return absl::OkStatus();
  StepOutput& output = step_->output();
  const std::string_view elements =
      output.inherited_tensors().ReadElements(chunk.payload, chunk.offset, element_bytes);
  if (elements.empty()) return absl::OkStatus();
  output.tensors().AddChunk(chunk.payload, chunk.offset, {elements, {}});
  AnnounceProgress(ring_.header());
  return absl::OkStatus();
}

void RingSession::EndReplay() {
  is_replaying_ = false;
  run_.notices.set_muted(false);
  if (!holds_open_step()) run_.watch.Take();  // The daemon that died has reported it.
  if (interrupted_) PublishInterruptedStep(/*is_last=*/false);
  if (step_) {
    step_->output().EndReplay();
    ReportWriteError(PublishStep(""));
  }
  Commit();
  UpdateStatus();
  if (replayed_ticket_ != 0) Answer(replayed_ticket_);
}

void RingSession::InterruptStep(std::int64_t step) {
  const std::optional<std::uint32_t> diversion = std::exchange(inheritance_, std::nullopt)->folder;
  std::optional<Folder> folder;
  if (diversion) {
    config_->root->ResumeDiversion(identity_.rank, *diversion);
    absl::StatusOr<Folder> found = config_->root->OpenRankFolder(step, identity_.rank, *diversion);
    if (found.ok()) folder = *std::move(found);
  }
  if (folder) trail_.Advance(config_->root->folder(), identity_.rank, step);
  interrupted_.emplace(std::move(folder));
  NoteOpenedStep(step);
}

void RingSession::PublishInterruptedStep(bool is_last) {
  if (is_replaying_ && !is_last) return;
  const absl::Status status = interrupted_->Publish(
      log_.lost_records() + dropped_records_ - dropped_before_step_, KeepAlive());
  if (!absl::IsDataLoss(status)) ReportWriteError(status);
  run_.notices.SayOnce("interrupted",
                       absl::StrCat("Step ", step_number_,
                                    " lacks what came after the daemon died, as it was too large "
                                    "to replay or of level L2. Later steps are recorded."));
  if (!is_last) return;
  if (interrupted_->folder() != nullptr &&
      (status.ok() || (absl::IsDataLoss(status) && !interrupted_->folder()->Has(kManifestName)))) {
    syncer_.RetireJournal(config_->root->folder(), *interrupted_->folder());
  }
  AccountForStep({}, interrupted_->folder(), status);
  interrupted_.reset();
}

}  // namespace tensortap
