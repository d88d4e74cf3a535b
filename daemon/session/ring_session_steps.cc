// How a RingSession opens, publishes and ends the steps of a dump.
#include <utility>

#include "common/config/tasks.h"
#include "daemon/dump/selection_report.h"
#include "daemon/session/ring_session.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxUnwrittenSteps = 1000;

DumpHeader HeaderFor(const ConfigShelf::Entry& entry, const std::string& framework) {
  const Gate& gate = *entry.gate;
  const bool lists_tensors = gate.level == Level::kKernels ? !entry.config.tensor_list().empty()
                                                           : !gate.tensor_list.empty();
  return {.task = std::string(TaskName(RecordingTask(gate.task))),
          .level = std::string(LevelName(gate.level)),
          .framework = framework,
          .saves_tensors = (gate.task == Task::kTensor && !entry.config.raw_files()) ||
                           gate.task == Task::kOverflowCheck || lists_tensors};
}

std::optional<std::int32_t> OptionalRank(std::int32_t rank) {
  return rank == kNoRank ? std::nullopt : std::optional(rank);
}

}  // namespace

void RingSession::OpenStep(std::int64_t step) {
  std::optional<Inheritance> inherited = std::exchange(inheritance_, std::nullopt);
  if (gate().level == Level::kKernels) log_.Abridge();
  const auto make_folder = [this, root = config_->root, step, identity = identity_,
                            folder = inherited ? inherited->folder : std::nullopt] {
    return MakeStepFolder(*root, step, identity, folder);
  };
  ReportSyncError(syncer_.Tidy());
  if (!is_flying()) remains_.file = syncer_.TakeSpare();
  StepOutput::Options output{.header = HeaderFor(*config_, options_.trainer.framework()),
                             .make_folder = make_folder,
                             .keep_alive = KeepAlive(),
                             .remains = std::move(remains_)};
  output.find_previous_step = [this, root = config_->root, step, rank = identity_.rank] {
    return trail_.Advance(root->folder(), rank, step);
  };
  if (!inherited || !inherited->folder) output.held_bytes = BytesToHold(step);
  if (inherited) output.replayed_payloads = std::move(inherited->payloads);
  step_ = std::make_unique<StepRecorder>(
      run_, *selection_,
      Audience{.notices = run_.notices,
               .feed = options_.feed,
               .source = {.job = job_name(), .rank = identity_.rank, .step = step}},
      std::move(output));
  if (!is_replaying_) step_->output().EndReplay();
  NoteOpenedStep(step);
}

absl::StatusOr<Folder> RingSession::MakeStepFolder(DumpRoot& root, std::int64_t step,
                                                   IdentityRecord identity,
                                                   std::optional<std::uint32_t> inherited) {
  if (inherited) {
    root.ResumeDiversion(identity.rank, *inherited);
    absl::StatusOr<Folder> folder = root.OpenRankFolder(step, identity.rank, *inherited);
    if (!absl::IsNotFound(folder.status())) return folder;
  }
  absl::StatusOr<Folder> folder = root.MakeRankFolder(step, identity, run_.notices, KeepAlive());
  if (folder.ok() && step_ && step == step_number_) log_.NoteFolder(root.diversion());
  return folder;
}

void RingSession::NoteOpenedStep(std::int64_t step) {
  step_number_ = step;
  step_rank_ = identity_.rank;
  has_opened_a_step_ = true;
  calls_before_step_ = run_.tally.calls;
  dropped_before_step_ = dropped_records_;
  problem_.clear();
}

Manifest RingSession::ManifestOfStep(std::string_view cut_short) const {
  Manifest manifest;
  manifest.job = options_.trainer.job();
  manifest.rank = OptionalRank(step_rank_);
  manifest.world_size = step_rank_ == kNoRank ? 1 : identity_.world_size;
  manifest.step = step_number_;
  manifest.filters = FiltersAsJson(config_->config, budget_.keep_steps());
  manifest.unwritten_steps = unwritten_steps_;
  if (!cut_short.empty()) {
    manifest.missing.push_back({.reason = kGapCutShort, .detail = std::string(cut_short)});
  }
  if (dropped_records_ != dropped_before_step_) {
    manifest.missing.push_back({.reason = kGapDroppedRecords,
                                .detail = "The trainer dropped records while its ring was full.",
                                .count = dropped_records_ - dropped_before_step_});
  }
  if (std::optional<Gap> gap = budget_.Missing()) manifest.missing.push_back(*std::move(gap));
  if (reserve_.is_cut()) manifest.missing.push_back(reserve_.gap());
  return manifest;
}

absl::Status RingSession::PublishStep(std::string_view cut_short, bool is_last) {
  Manifest manifest = ManifestOfStep(cut_short);
  manifest.step_is_over = is_last && step_->kernels() == nullptr;
  absl::Status status = step_->Publish(std::move(manifest), is_recording_);
  ReportWriteError(step_->first_write_error());
  return status;
}

std::unique_ptr<StepRecorder> RingSession::EndStep(std::string_view cut_short) {
  if (is_checking()) {
    EndCheckStep(cut_short);
    return nullptr;
  }
  CloseEndedStep();
  TendFlight();
  if (step_ && (step_->cut_short() || !cut_short.empty())) {
    NoteEarlyEnd(step_->cut_short().value_or(std::string(cut_short)));
  }
  is_recording_ = false;
  if (interrupted_) {
    PublishInterruptedStep(/*is_last=*/true);
    return nullptr;
  }
  const absl::Status status = PublishStep(cut_short, /*is_last=*/true);
  ReportWriteError(status);
  if (step_->kernels() != nullptr) {
    ended_ = EndedStep{.config = config_,
                       .selection = selection_,
                       .recorder = std::move(step_),
                       .manifest = ManifestOfStep(cut_short),
                       .last_heard = std::chrono::steady_clock::now(),
                       .has_news = false};
    AccountForStep(ended_->recorder->Summary(), ended_->recorder->output().folder(), status);
    return nullptr;
  }
  step_->AnnounceUnmatched();
  step_ended_ = std::chrono::steady_clock::now();
  v1::StepSummary summary = step_->Summary();
  if (holds_open_step()) {
    summary.set_step(step_number_);
    board_.AddToHistory(summary);
  } else {
    remains_ = step_->output().End(config_->root->folder(), syncer_);
    AccountForStep(summary, step_->output().folder(), status);
  }
  if (is_flying()) HoldEndedStep(summary);
  std::unique_ptr<StepRecorder> ended = std::move(step_);
  TendFlight();
  return ended;
}

void RingSession::AccountForStep(v1::StepSummary summary, const Folder* folder,
                                 const absl::Status& written) {
  if (!written.ok()) NoteUnwritten(step_number_);
  const Folder& root = config_->root->folder();
  summary.set_step(step_number_);
  board_.AddToHistory(summary);
  board_.CountWrittenStep(summary.complete(), root.path());
  if (folder != nullptr) {
    budget_.Add({.root = root,
                 .folder = *folder,
                 .number = step_number_,
                 .rank = step_rank_,
                 .kernel_time = gate().level == Level::kKernels ? run_.time : ""},
                KeepAlive());
  }
  budget_.EndStep();
  reserve_.EndStep(written.ok());
}

void RingSession::NoteUnwritten(std::int64_t step) {
  if (unwritten_steps_.size() < kMaxUnwrittenSteps) unwritten_steps_.push_back(step);
}

}  // namespace tensortap
