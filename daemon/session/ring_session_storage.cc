// How a RingSession keeps the disk's reserve free, and has its ended steps synced.
#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "daemon/session/ring_session.h"

namespace tensortap {
namespace {

// For so long after step(), the script may be walking through its dump, and a file that vanished
// would make that fail. The next step may also come to reuse the spare journal.
constexpr std::chrono::seconds kQuietTime(2);

// A job that exits waits so long for its last step to be synced. Then the daemon goes on alone.
constexpr std::chrono::seconds kSyncPatience(5);

constexpr std::uint64_t kFilesOfAHeldStep = 8;

// Writing it takes its journal, and the JSON files that are made from that.
void AddHeldStep(StepRecorder& step, DiskReserve::Demand& demand) {
  demand.bytes += 2 * step.output().journal().size();
  demand.files += kFilesOfAHeldStep;
}

absl::Status NoRoomOnDisk() {
  return absl::ResourceExhaustedError("the disk has too little room above its reserve");
}

}  // namespace

void RingSession::TendStorage() {
  const bool is_quiet = std::chrono::steady_clock::now() - step_ended_ > kQuietTime;
  if (is_recording_ || is_quiet) ReportSyncError(syncer_.Tidy());
  if (step_ || !is_quiet) return;
  if (syncer_.TakeSpare() != nullptr) syncer_.SyncChanges();
  log_.Trim();
}

void RingSession::FinishSyncing() { ReportSyncError(syncer_.Finish(kSyncPatience)); }

void RingSession::ReportSyncError(const absl::Status& status) {
  if (status.ok()) return;
  problem_ = SingleLine(status.message());
  run_.notices.SayOnce("sync",
                       absl::StrCat("The dump may not have reached the disk: ", status.message(),
                                    ". Training goes on. Check the disk."));
  UpdateStatus();
}

bool RingSession::AdmitToDisk(DiskReserve::Demand demand) {
  if (holds_open_step()) return true;
  if (reserve_.is_cut()) return false;
  if (step_) {
    const Journal& journal = step_->output().journal();
    demand.journal_bytes = journal.size() + journal.uncommitted_bytes();
  }
  if (reserve_.Allows(config_->root->folder(), demand)) return true;
  CutStepForLackOfRoom();
  return false;
}

void RingSession::CutStepForLackOfRoom() {
  reserve_.CutStep();
  if (step_) step_->ForgetOpenCalls();
  ReportLackOfRoom();
}

void RingSession::ReportLackOfRoom() {
  problem_ = SingleLine(reserve_.Notice());
  run_.notices.SayOnce("reserve", problem_);
}

bool RingSession::SkipsForLackOfRoom(std::int64_t step) {
  // Otherwise a second start() could record the rest of the step, and call that complete.
  if (skipped_step_ == step) return true;
  skipped_step_.reset();
  if (is_flying() || !reserve_.IsStillShort(config_->root->folder())) return false;
  CloseEndedStep();  // It would take this step's kernels for late ones of its own.
  skipped_step_ = step;
  NoteUnwritten(step);
  return true;
}

bool RingSession::AdmitKernelToDisk(const KernelRecorder& kernels, DiskReserve::Demand demand) {
  if (step_ && step_->kernels() == &kernels) return AdmitToDisk(demand);
  if (reserve_.Allows(ended_->config->root->folder(), demand)) return true;
  std::vector<Gap>& gaps = ended_->manifest.missing;
  if (std::ranges::find(gaps, kGapLowDiskSpace, &Gap::reason) == gaps.end()) {
    gaps.push_back(reserve_.gap());
  }
  ReportLackOfRoom();
  return false;
}

std::size_t RingSession::FitHeldSteps(std::size_t count, const v1::FlightCause& cause,
                                      absl::Status& status) {
  DiskReserve::Demand demand;
  bool writes_any = false;
  if (holds_open_step()) {
    AddHeldStep(*step_, demand);
    writes_any = reserve_.Fits(config_->root->folder(), demand);
  }
  std::size_t fitting = 0;
  for (FlightWindow::Step& step : window_.Newest(count) | std::views::reverse) {
    if (step.recorder != nullptr) {
      AddHeldStep(*step.recorder, demand);
      if (!reserve_.Fits(step.config->root->folder(), demand)) break;
      writes_any = true;
    }
    ++fitting;
  }
  if (writes_any) reserve_.set_marked(false);
  if (fitting == count) return count;

  status.Update(NoRoomOnDisk());
  ReportLackOfRoom();
  // The oldest step gives up its records for a folder that says so. The others stay in memory.
  for (FlightWindow::Step& step : window_.Newest(count)) {
    if (step.recorder == nullptr || reserve_.is_marked()) continue;
    step.recorder->output().DiscardHeldRecords(reserve_.gap());
    reserve_.set_marked(WriteHeldStep(step, cause).ok());
    break;
  }
  return fitting;
}

absl::Status RingSession::FitOpenHeldStep() {
  if (!holds_open_step()) return absl::OkStatus();
  DiskReserve::Demand demand;
  AddHeldStep(*step_, demand);
  if (reserve_.Fits(config_->root->folder(), demand)) return absl::OkStatus();
  if (!reserve_.is_marked()) {
    CutStepForLackOfRoom();
    step_->output().DiscardHeldRecords(reserve_.gap());
  }
  return NoRoomOnDisk();
}

}  // namespace tensortap
