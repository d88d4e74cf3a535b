#include "daemon/dump/dump_step.h"

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "common/config/tasks.h"

namespace tensortap {
namespace {

// A journal frame is ended at this size, even in the middle of a batch of records.
constexpr std::size_t kMaxFrameBytes = std::size_t{512} << 10;
// A tensor's file has about this many bytes besides the elements.
constexpr std::uint64_t kTensorFileOverhead = 1024;

DumpHeader HeaderFor(const Selection& selection, const std::string& framework) {
  const Gate& gate = selection.gate;
  const bool lists_tensors = gate.level == Level::kKernels ? !selection.config.tensor_list().empty()
                                                           : !gate.tensor_list.empty();
  const bool is_nan_check = selection.config.task() == v1::Config::TASK_NAN_CHECK;
  return {.task = std::string(is_nan_check ? TaskName(selection.config.task())
                                           : TaskName(RecordingTask(gate.task))),
          .level = std::string(LevelName(gate.level)),
          .framework = framework,
          .saves_tensors = (gate.task == Task::kTensor && !selection.config.raw_files()) ||
                           gate.task == Task::kOverflowCheck || lists_tensors,
          .omits_extra_info = selection.config.omits_extra_info()};
}

absl::StatusOr<Folder> MakeStepFolder(SessionState& state, ReplayLog& log, DumpRoot& root,
                                      std::int64_t step, IdentityRecord identity,
                                      std::optional<std::uint32_t> inherited_index) {
  if (inherited_index) {
    root.ResumeDiversion(identity.rank, *inherited_index);
    absl::StatusOr<Folder> folder = root.OpenRankFolder(step, identity.rank, *inherited_index);
    if (!absl::IsNotFound(folder.status())) return folder;
  }
  absl::StatusOr<Folder> folder =
      root.MakeRankFolder(step, identity, state.run.notices, state.keep_alive);
  // The flight recorder also makes folders for steps that ended long ago.
  const bool is_open_step = state.open_step != nullptr && step == state.ledger.number();
  if (folder.ok() && is_open_step) log.NoteFolder(root.diversion());
  return folder;
}

}  // namespace

StepRecorder::Options MakeRecorderOptions(SessionState& state, ReplayLog& log,
                                          std::optional<InheritedStep> inherited) {
  RunState& run = state.run;
  const std::int64_t step = state.ledger.number();
  // The recorder keeps the selection alive, and with it this root.
  DumpRoot* const root = state.config.root();
  const auto make_folder = [&state, &log, root, step, identity = run.identity,
                            index = inherited ? inherited->diverted_index : std::nullopt] {
    return MakeStepFolder(state, log, *root, step, identity, index);
  };
  StepOutput::Options output{
      .header = HeaderFor(*state.config.selection(), run.trainer.framework()),
      .make_folder = make_folder,
      .keep_alive = state.keep_alive,
      .journal_buffer = state.storage.TakeJournalBuffer()};
  output.find_previous_step = [&state, root, step, rank = run.identity.rank] {
    return state.ledger.NoteFolder(root->folder(), rank, step);
  };
  if (inherited) output.replayed_payloads = std::move(inherited->payloads);
  std::unique_ptr<BenchStep> bench;
  if (const std::string& path = state.config.config().bench_path(); !path.empty()) {
    bench = std::make_unique<BenchStep>(Folder::OpenExisting(path, state.options.allowed_roots),
                                        step, run.identity.rank, state.keep_alive);
  }
  return {.run = run,
          .selection = state.config.selection(),
          .listeners = {.notices = run.notices,
                        .feed = state.options.feed,
                        .source = {.job = run.job_name(), .rank = run.identity.rank, .step = step}},
          .output = std::move(output),
          .bench = std::move(bench)};
}

DumpStep::DumpStep(SessionState& state, std::unique_ptr<StepRecorder> recorder)
    : state_(state),
      storage_(state.storage),
      recorder_(std::move(recorder)),
      tally_before_(state.run.tally) {
  if (!state.is_replaying) output().EndReplay();
}

void DumpStep::Start() {
  if (state_.StopTrainerAtLimit() || is_recording_) return;
  is_recording_ = true;
  storage_.reserve().ForgetAllowance();
  AdmitToDisk({});
  storage_.ReportWriteError(Publish());
  output().ReleaseRetiredFiles();
}

void DumpStep::Pause() { StopAndPublish(state_.ledger.MakeManifest("")).IgnoreError(); }

v1::StepSummary DumpStep::EndAndSummarize(std::string_view cut_short) {
  Manifest manifest = state_.ledger.MakeManifest(cut_short);
  manifest.step_is_over = true;
  const absl::Status written = StopAndPublish(std::move(manifest));
  recorder_->AnnounceUnmatched();
  storage_.NoteStepEnded();
  v1::StepSummary summary = recorder_->Summary();
  summary.set_step(state_.ledger.number());
  if (output().is_held()) {
    state_.board.AddToHistory(summary);
  } else {
    storage_.KeepJournalBuffer(output().End(recorder_->root(), storage_.syncer()));
    state_.ledger.CountEndedStep(summary, output().folder(), written, state_.keep_alive);
  }
  return summary;
}

void DumpStep::Discard() {
  is_recording_ = false;
  if (const Folder* const folder = output().folder()) {
    RemoveRankFolder(recorder_->root(), state_.ledger.number(), state_.ledger.rank(),
                     folder->Inode(), state_.keep_alive);
    state_.ledger.ForgetFolder();
  }
  // A dummy pass often runs on memory that nothing has written, so its NaNs mean nothing.
  RunTally& tally = state_.run.tally;
  tally.first_non_finite = tally_before_.first_non_finite;
  tally.first_nan = tally_before_.first_nan;
  tally.overflows = tally_before_.overflows;
  state_.ring.header().finished_generation.store(0);
  storage_.budget().EndStep();
  storage_.reserve().EndStep(/*is_written=*/true);
}

absl::Status DumpStep::StopAndPublish(Manifest manifest) {
  is_recording_ = false;
  absl::Status status = Publish(std::move(manifest));
  storage_.ReportWriteError(status);
  return status;
}

absl::Status DumpStep::Publish(Manifest manifest) {
  absl::Status status = recorder_->Publish(std::move(manifest), is_recording_);
  storage_.ReportWriteError(recorder_->first_write_error());
  return status;
}

void DumpStep::Apply(RecordKind kind, std::string_view record) {
  const RunTally& tally = state_.run.tally;
  if (tally.at_overflow_limit()) return;
  if (!DumpStep::Admit(0)) {
    if (AddsAnEntry(kind)) storage_.budget().CountRefusedRecord();
    return;
  }
  recorder_->Apply(kind, record);
  if (tally.at_overflow_limit()) {
    // The step stays open, because the last record's tensors may be yet to come.
    recorder_->ForgetOpenCalls();
    Pause();
    state_.StopTrainerAtLimit();
  } else if (output().journal().uncommitted_bytes() > kMaxFrameBytes) {
    storage_.ReportWriteError(recorder_->Commit());
    state_.keep_alive();
  }
}

void DumpStep::BeginPayload(std::uint64_t id, std::unique_ptr<TensorEncoding> encoding) {
  const std::uint64_t bytes = encoding->element_bytes();
  if (!AdmitToDisk({.files = 1, .later_bytes = bytes}) || !Admit(bytes + kTensorFileOverhead)) {
    return;
  }
  encoding = output().inherited_tensors().Begin(id, std::move(encoding));
  if (encoding != nullptr) output().tensors().BeginPayload(id, std::move(encoding));
}

void DumpStep::AddChunk(const PayloadChunkRecord& chunk, std::array<std::string_view, 2> elements) {
  if (AdmitToDisk({.bytes = state_.run.MaxFileBytesOf(elements)})) {
    output().tensors().AddChunk(chunk.payload, chunk.offset, elements);
  }
}

bool DumpStep::Admit(std::uint64_t file_bytes) {
  if (output().is_held()) return true;
  OutputBudget& budget = storage_.budget();
  if (budget.is_cut() || !AdmitToDisk({})) return false;
  if (budget.Admit(output().journal().size(), file_bytes)) return true;
  recorder_->ForgetOpenCalls();
  state_.run.notices.set_problem(budget.Notice());
  state_.run.notices.SayOnce("budget", budget.Notice());
  return false;
}

bool DumpStep::AdmitToDisk(DiskReserve::Demand demand) {
  if (output().is_held()) return true;
  if (storage_.reserve().is_cut()) return false;
  const Journal& journal = output().journal();
  demand.journal_bytes = journal.size() + journal.uncommitted_bytes();
  if (storage_.AdmitToDisk(recorder_->root(), demand)) return true;
  recorder_->ForgetOpenCalls();
  return false;
}

void DumpStep::Commit() {
  storage_.ReportWriteError(recorder_->Commit());
  storage_.ReportWriteError(recorder_->first_write_error());
}

void DumpStep::ReplayChunk(const PayloadChunkRecord& chunk, std::uint64_t bytes) {
  const std::string_view elements =
      output().inherited_tensors().ReadElements(chunk.payload, chunk.offset, bytes);
  if (elements.empty()) return;
  output().tensors().AddChunk(chunk.payload, chunk.offset, {elements, {}});
  state_.keep_alive();
}

void DumpStep::EndReplay() {
  output().EndReplay();
  storage_.ReportWriteError(Publish());
}

}  // namespace tensortap
