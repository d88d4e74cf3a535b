#include "daemon/kernels/kernel_steps.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/recovery/recover_step.h"
#include "daemon/dump/dump_step.h"
#include "daemon/ring/byte_reader.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

// A lingering step's files are brought up to date after this much silence.
constexpr std::chrono::milliseconds kPublishDelay(200);
// The step is closed after this much silence. It waits longer if a kernel's file is unfinished.
constexpr std::chrono::seconds kLateFileTimeout(10);
constexpr std::chrono::seconds kUnfinishedFileTimeout(60);

// A kernel's file is decoded into one file for each tensor, whose elements may be twice as wide.
constexpr std::uint64_t kFilesOfAKernel = 8;
constexpr std::uint64_t kDecodedGrowth = 2;

constexpr std::string_view kNoKernels =
    "Ascend's runtime delivered no kernel while recording was on. Either none ran, or no model "
    "reached the selected step, or the model was loaded before the dump was set up, or another "
    "tool has the runtime's dump callback.";

// A recorder whose entries come from kernels' files and not from calls.
class KernelStepRecorder final : public StepRecorder {
 public:
  KernelStepRecorder(Options options, const v1::Config& config,
                     std::shared_ptr<KernelFilter> filter, KernelFolders::Place place)
      : StepRecorder(std::move(options)),
        filter_(std::move(filter)),
        kernels_(config, *filter_, context(), output(), std::move(place), notices()) {}

  KernelRecorder& kernels() { return kernels_; }

  absl::Status Commit() override {
    kernels_.Commit();
    return StepRecorder::Commit();
  }

  void AnnounceUnmatched() override {
    if (has_seen_calls()) StepRecorder::AnnounceUnmatched();
    filter_->Announce(notices());
    if (LacksKernelsUnexplained()) notices().SayOnce("no kernels", kNoKernels);
  }

  absl::Status first_write_error() override { return kernels_.first_write_error(); }

 protected:
  // Calls make no entries at this level. They only show whether the API in `list` was called.
  void ApplyValues(RecordKind kind, std::string_view record) override {
    ByteReader reader(record);
    if (kind == RecordKind::kKernelOrigin) {
      kernels_.SetOrigin(reader.Read<KernelOriginRecord>());
    } else if (kind == RecordKind::kEnter) {
      const auto call = reader.Read<CallRecord>();
      context().filter.Enter(call);
      context().filter_report.Observe(call.call);
    }
  }

  void AddFinalFindings(Manifest& manifest) override {
    kernels_.Flush(manifest.missing);
    manifest.unmatched_filters = Unmatched();
    if (LacksKernelsUnexplained()) {
      manifest.missing.push_back({.reason = kGapNotRecorded, .detail = std::string(kNoKernels)});
    }
  }

 private:
  // A program that dumps one API without reporting its calls warns by itself if that API never
  // runs.
  bool has_seen_calls() { return context().filter_report.has_seen_calls(); }

  std::vector<UnmatchedFilter> Unmatched() {
    std::vector<UnmatchedFilter> unmatched = filter_->Unmatched();
    if (has_seen_calls()) {
      const std::vector<UnmatchedFilter> calls = context().filter_report.Unmatched();
      unmatched.insert(unmatched.begin(), calls.begin(), calls.end());
    }
    return unmatched;
  }

  bool LacksKernelsUnexplained() {
    const Gate& gate = context().gate;
    if (kernels_.has_had_files() || has_missing_notes() || gate.task == Task::kOverflowCheck) {
      return false;
    }
    // A wrong name in `list` explains the lack, if the runtime was asked for that name alone.
    const bool is_asked_by_name =
        gate.dumps_one_api() ||
        (gate.kernel_dump.patterns_are_names != 0 && !gate.kernel_dump.patterns.empty());
    return !is_asked_by_name || Unmatched().empty();
  }

  const std::shared_ptr<KernelFilter> filter_;
  KernelRecorder kernels_;
};

}  // namespace

// A dump step that hands its recorder to the KernelSteps when it ends.
class KernelSteps::KernelStep final : public DumpStep {
 public:
  KernelStep(KernelSteps& steps, std::unique_ptr<StepRecorder> recorder, KernelRecorder& kernels)
      : DumpStep(steps.state_, std::move(recorder)), steps_(steps), kernels_(kernels) {}

  KernelRecorder& kernels() { return kernels_; }

  void End(std::string_view cut_short) override {
    SessionState& state = steps_.state_;
    Manifest manifest = state.ledger.MakeManifest(cut_short);
    const absl::Status written = StopAndPublish(manifest);
    state.ledger.CountEndedStep(recorder().Summary(), output().folder(), written, state.keep_alive);
    steps_.open_ = nullptr;
    steps_.lingering_ = LingeringStep{.recorder = TakeRecorder(),
                                      .kernels = &kernels_,
                                      .manifest = std::move(manifest),
                                      .last_data = Clock::now(),
                                      .has_unpublished_data = false};
  }

  void Discard() override {
    kernels_.RemoveFolders();
    DumpStep::Discard();
    steps_.open_ = nullptr;
    steps_.was_step_discarded_ = true;
  }

 private:
  KernelSteps& steps_;
  KernelRecorder& kernels_;
};

std::unique_ptr<StepSink> KernelSteps::OpenStep(std::optional<InheritedStep> inherited) {
  was_step_discarded_ = false;
  log_.GiveUpOnStep();  // Kernels' files are too large for the replay log.
  const std::shared_ptr<Selection>& selection = state_.config.selection();
  if (selection_of_filter_.lock() != selection) {
    filter_ = std::make_shared<KernelFilter>(selection->config);
    selection_of_filter_ = selection;
  }
  auto recorder = std::make_unique<KernelStepRecorder>(
      MakeRecorderOptions(state_, log_, std::move(inherited)), selection->config, filter_,
      KernelFolders::Place{.root = selection->root,
                           .step = state_.ledger.number(),
                           .rank = state_.ledger.rank(),
                           .run_time = state_.run.start_time});
  KernelRecorder& kernels = recorder->kernels();
  auto step = std::make_unique<KernelStep>(*this, std::move(recorder), kernels);
  open_ = step.get();
  return step;
}

std::optional<absl::Status> KernelSteps::Handle(const RingRecord& record) {
  if (record.kind == RecordKind::kKernelFileBegin) return BeginFile(record.bytes);
  if (record.kind == RecordKind::kKernelFileData) return AppendToFile(record);
  if (record.kind == RecordKind::kKernelFileEnd) return EndFile(record.bytes);
  return std::nullopt;
}

absl::Status KernelSteps::BeginFile(std::string_view bytes) {
  ByteReader reader(bytes);
  const std::uint64_t file = reader.Read<KernelFileBeginRecord>().file;
  if (reader.overran() || file <= last_file_ || reader.rest().size() > kMaxNameBytes) {
    return absl::DataLossError("the start of a kernel's file is malformed");
  }
  last_file_ = file;
  if (state_.open_step != nullptr && !state_.open_step->Admit(0)) {
    state_.storage.budget().CountRefusedRecord();
    return absl::OkStatus();
  }
  KernelRecorder* kernels = open_ == nullptr ? nullptr : &open_->kernels();
  if (state_.open_step == nullptr) kernels = UseLingeringStep();
  const std::int64_t step = state_.ledger.number();
  if (kernels != nullptr) {
    if (AdmitToDisk(*kernels, {.files = kFilesOfAKernel})) kernels->Begin(file, reader.rest());
  } else if (!was_step_discarded_ && !state_.HasReachedLimit() &&
             !state_.storage.reserve().is_shortage_noted() &&
             state_.config.gate().Selects(step, state_.run.identity.rank)) {
    state_.run.notices.SayOnce(
        "late kernels",
        absl::StrCat("Kernels came more than ", kLateFileTimeout.count(), " s after step ", step,
                     " had ended, and were not written. Wait for the device to finish before the "
                     "step ends, so that the runtime delivers its kernels in time."));
  }
  return absl::OkStatus();
}

absl::Status KernelSteps::AppendToFile(const RingRecord& record) {
  ByteReader reader(record.bytes);
  const std::uint64_t file = reader.Read<KernelFileDataRecord>().file;
  if (reader.overran()) return absl::DataLossError("a piece of a kernel's file is malformed");
  KernelRecorder* const kernels = RecorderOfFile(file);
  if (kernels == nullptr || !kernels->IsOpen(file)) return absl::OkStatus();
  const std::uint64_t bytes = record.elements[0].size() + record.elements[1].size();
  // A file that has begun is taken whole even if it passes --max-bytes. The next one is refused.
  if (state_.open_step != nullptr) state_.open_step->Admit(bytes);
  if (AdmitToDisk(*kernels, {.bytes = (1 + kDecodedGrowth) * bytes,
                             .later_bytes = kDecodedGrowth * kernels->open_bytes()})) {
    kernels->Append(file, record.elements);
  } else {
    kernels->Drop(file);
  }
  return absl::OkStatus();
}

absl::Status KernelSteps::EndFile(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto end = reader.Read<KernelFileEndRecord>();
  if (reader.overran() || end.outcome > KernelFileOutcome::kAbandoned) {
    return absl::DataLossError("the end of a kernel's file is malformed");
  }
  if (KernelRecorder* kernels = RecorderOfFile(end.file)) kernels->End(end.file, end.outcome);
  return absl::OkStatus();
}

KernelRecorder* KernelSteps::RecorderOfFile(std::uint64_t file) {
  if (lingering_ && lingering_->kernels->IsOpen(file)) return UseLingeringStep();
  return open_ == nullptr ? nullptr : &open_->kernels();
}

KernelRecorder* KernelSteps::UseLingeringStep() {
  if (!lingering_) return nullptr;
  lingering_->last_data = Clock::now();
  lingering_->has_unpublished_data = true;
  return lingering_->kernels;
}

bool KernelSteps::AdmitToDisk(const KernelRecorder& kernels, const DiskReserve::Demand& demand) {
  if (open_ != nullptr && &open_->kernels() == &kernels) return open_->AdmitToDisk(demand);
  DiskReserve& reserve = state_.storage.reserve();
  if (reserve.Allows(lingering_->recorder->root(), demand)) return true;
  std::vector<Gap>& gaps = lingering_->manifest.missing;
  if (std::ranges::find(gaps, kGapLowDiskSpace, &Gap::reason) == gaps.end()) {
    gaps.push_back(reserve.gap());
  }
  state_.storage.ReportLackOfRoom();
  return false;
}

void KernelSteps::Tick() {
  if (!lingering_) return;
  const auto silence = Clock::now() - lingering_->last_data;
  if (silence > kPublishDelay && lingering_->has_unpublished_data) {
    PublishLingeringStep();
    state_.storage.syncer().SyncChanges();
  }
  if (silence >
      (lingering_->kernels->has_open_files() ? kUnfinishedFileTimeout : kLateFileTimeout)) {
    CloseLingeringStep();
    state_.storage.syncer().SyncChanges();
  }
}

void KernelSteps::Commit() {
  if (lingering_ && lingering_->has_unpublished_data) {
    state_.storage.ReportWriteError(lingering_->recorder->Commit());
  }
}

void KernelSteps::Flush(bool is_last) {
  if (is_last) CloseLingeringStep();
  PublishLingeringStep();
}

void KernelSteps::PublishLingeringStep() {
  if (!lingering_ || !std::exchange(lingering_->has_unpublished_data, false)) return;
  StepRecorder& recorder = *lingering_->recorder;
  state_.storage.ReportWriteError(recorder.Publish(lingering_->manifest, /*is_recording=*/false));
  state_.storage.ReportWriteError(recorder.first_write_error());
  recorder.output().ReleaseRetiredFiles();
}

void KernelSteps::CloseLingeringStep() {
  if (!lingering_) return;
  lingering_->has_unpublished_data |= lingering_->kernels->has_open_files();
  lingering_->kernels->Expire();
  PublishLingeringStep();
  StepRecorder& recorder = *lingering_->recorder;
  recorder.AnnounceUnmatched();
  Storage& storage = state_.storage;
  storage.KeepJournalBuffer(recorder.output().End(recorder.root(), storage.syncer()));
  storage.NoteStepEnded();
  lingering_.reset();
}

void KernelSteps::Save(saved::Checkpoint& checkpoint) const {
  checkpoint.set_last_step_is_lingering(lingering_.has_value());
}

// A lingering step can't be continued, so its files are rebuilt from its journal.
void KernelSteps::Restore(const saved::Checkpoint& checkpoint) {
  const DumpRoot* const root = state_.config.RestoredRoot(checkpoint);
  if (root == nullptr || !checkpoint.has_last_step() || !checkpoint.last_step_is_lingering())
    return;
  const saved::Step& last = checkpoint.last_step();
  const absl::StatusOr<Folder> folder =
      root->OpenRankFolder(last.number(), last.rank(), last.diversion());
  if (!folder.ok()) return;
  const Gap cause{.reason = kGapDaemonDied,
                  .detail =
                      "The daemon died just after this step. Any kernels that the runtime had "
                      "yet to deliver are missing."};
  // If a later step had begun, any new kernels went to that step, so this one lacks none.
  const absl::Status status = RecoverStep(*folder, {.cause = cause,
                                                    .is_known_incomplete = !log_.diverted_index(),
                                                    .keeps_journal = true,
                                                    .keep_alive = state_.keep_alive})
                                  .status();
  state_.storage.ReportWriteError(status);
  if (status.ok()) state_.storage.syncer().RetireJournal(root->folder(), *folder);
}

}  // namespace tensortap
