// How a RingSession takes in kernels' files, which may come after their step has ended.
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/ring/byte_reader.h"
#include "daemon/session/ring_session.h"

namespace tensortap {
namespace {

// How long after a step's last chunk its files are updated, and it is closed for good.
constexpr std::chrono::milliseconds kLateChunkPause(200);
constexpr std::chrono::seconds kLateFilePatience(10);
constexpr std::chrono::seconds kUnfinishedFilePatience(60);

// A kernel's file is decoded into one for each tensor, whose elements may be twice as wide.
constexpr std::uint64_t kFilesOfAKernel = 8;
constexpr std::uint64_t kDecodedGrowth = 2;

}  // namespace

absl::Status RingSession::HandleKernelFileBegin(std::string_view bytes) {
  ByteReader reader(bytes);
  const std::uint64_t file = reader.Read<KernelFileBeginRecord>().file;
  if (reader.overran() || file <= last_kernel_file_ || reader.rest().size() > kMaxNameBytes) {
    return absl::DataLossError("the start of a kernel's file is malformed");
  }
  last_kernel_file_ = file;
  if (step_ && !IsWithinBudget()) {
    budget_.CountRefusedRecord();
  } else if (KernelRecorder* kernels = step_ ? step_->kernels() : HearFromEndedStep()) {
    if (AdmitKernelToDisk(*kernels, {.files = kFilesOfAKernel}))
      kernels->Begin(file, reader.rest());
  } else if (!has_finished() && !interrupted_ && !reserve_.is_marked() &&
             gate().Selects(step_number_, identity_.rank)) {
    run_.notices.SayOnce(
        "late kernels",
        absl::StrCat("Kernels came more than ", kLateFilePatience.count(), " s after step ",
                     step_number_,
                     " had ended, and were not written. Finalise the dump within its step."));
  }
  return absl::OkStatus();
}

absl::Status RingSession::HandleKernelFileData(const RingRecord& record) {
  ByteReader reader(record.bytes);
  const std::uint64_t file = reader.Read<KernelFileDataRecord>().file;
  if (reader.overran()) return absl::DataLossError("a piece of a kernel's file is malformed");
  KernelRecorder* const kernels = RecorderOfKernelFile(file);
  if (kernels == nullptr || !kernels->IsOpen(file)) return absl::OkStatus();
  const std::uint64_t bytes = record.elements[0].size() + record.elements[1].size();
  // Under --max-bytes a file that has begun is taken whole, and it is the next that is refused.
  if (step_) IsWithinBudget(bytes);
  if (AdmitKernelToDisk(*kernels, {.bytes = (1 + kDecodedGrowth) * bytes,
                                   .later_bytes = kDecodedGrowth * kernels->open_bytes()})) {
    kernels->Append(file, record.elements);
  } else {
    kernels->Drop(file);
  }
  return absl::OkStatus();
}

absl::Status RingSession::HandleKernelFileEnd(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto end = reader.Read<KernelFileEndRecord>();
  if (reader.overran() || end.outcome > KernelFileOutcome::kAbandoned) {
    return absl::DataLossError("the end of a kernel's file is malformed");
  }
  if (KernelRecorder* kernels = RecorderOfKernelFile(end.file)) kernels->End(end.file, end.outcome);
  return absl::OkStatus();
}

KernelRecorder* RingSession::RecorderOfKernelFile(std::uint64_t file) {
  if (ended_ && ended_->recorder->kernels()->IsOpen(file)) return HearFromEndedStep();
  return step_ ? step_->kernels() : nullptr;
}

KernelRecorder* RingSession::HearFromEndedStep() {
  if (!ended_) return nullptr;
  ended_->last_heard = std::chrono::steady_clock::now();
  ended_->has_news = true;
  return ended_->recorder->kernels();
}

void RingSession::TendEndedStep() {
  if (!ended_) return;
  const auto silence = std::chrono::steady_clock::now() - ended_->last_heard;
  if (silence > kLateChunkPause && ended_->has_news) {
    PublishEndedStep();
    syncer_.SyncChanges();
  }
  if (silence > (ended_->recorder->kernels()->has_open_files() ? kUnfinishedFilePatience
                                                               : kLateFilePatience)) {
    CloseEndedStep();
    syncer_.SyncChanges();
  }
}

void RingSession::PublishEndedStep() {
  if (!ended_ || !std::exchange(ended_->has_news, false)) return;
  ReportWriteError(ended_->recorder->Publish(ended_->manifest, /*is_recording=*/false));
  ReportWriteError(ended_->recorder->first_write_error());
  ended_->recorder->output().ReleaseRetiredFiles();
}

void RingSession::CloseEndedStep() {
  if (!ended_) return;
  StepRecorder& step = *ended_->recorder;
  ended_->has_news |= step.kernels()->has_open_files();
  step.kernels()->Expire();
  PublishEndedStep();
  step.AnnounceUnmatched();
  remains_ = step.output().End(ended_->config->root->folder(), syncer_);
  step_ended_ = std::chrono::steady_clock::now();
  ended_.reset();
}

}  // namespace tensortap
