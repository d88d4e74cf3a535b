#include "daemon/kernels/kernel_recorder.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/user_text.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "daemon/kernels/tensor_report.h"

namespace tensortap {
namespace {

using adump::Content;
using adump::Role;
using v1::Config;

constexpr std::size_t kMaxOpenPathBytes = std::size_t{4} << 20;
constexpr std::size_t kMaxWaitingReports = 1024;
constexpr std::size_t kMaxListedFiles = 100;
constexpr std::size_t kMaxAnnouncedFiles = 10;
constexpr std::size_t kMaxShownPathBytes = 300;
constexpr std::size_t kMaxShownFaultBytes = 500;

constexpr std::string_view kNeverEnded =
    "its last chunk never came. The runtime gives up on a file when the host is short of memory, "
    "and a process that dies leaves its files unfinished";

absl::Status FaultOf(KernelFileOutcome outcome) {
  switch (outcome) {
    case KernelFileOutcome::kWhole:
      return absl::OkStatus();
    case KernelFileOutcome::kRestDropped:
      return absl::DataLossError(
          "the rest of it was dropped, as the ring was full and the daemon had stalled");
    case KernelFileOutcome::kOutOfOrder:
      return absl::DataLossError("the runtime sent a chunk that did not follow the one before it");
    default:
      return absl::DataLossError("it was still unfinished when too many later files had begun");
  }
}

// The end of a path says more than its start.
std::string Shown(std::string_view path) {
  if (path.size() <= kMaxShownPathBytes) return EscapeControls(path);
  return "..." + EscapeControls(path.substr(path.size() - kMaxShownPathBytes));
}

std::string DescribeFault(std::string_view path, std::string_view fault) {
  return absl::StrCat("The kernel file \"", Shown(path), "\" is unusable: ",
                      Abbreviated(absl::StripSuffix(fault, "."), kMaxShownFaultBytes), ".");
}

// A program that sets up the runtime's dump itself may ask for more than the config does.
template <typename Tensors>
void KeepWanted(Tensors& tensors, std::uint8_t data_mode) {
  std::erase_if(tensors, [data_mode](const auto& tensor) {
    return (tensor.role == Role::kInput && (data_mode & kModeInput) == 0) ||
           (tensor.role == Role::kOutput && (data_mode & kModeOutput) == 0);
  });
}

}  // namespace

KernelRecorder::KernelRecorder(const Config& config, KernelFilter& filter, StepContext& context,
                               const StepOutput& output, KernelFolders::Place place,
                               Notices& notices)
    : config_(config),
      filter_(filter),
      tally_(context.tally),
      notices_(notices),
      keep_alive_(output.keep_alive()),
      data_mode_(context.gate.data_mode),
      folders_(output, std::move(place)),
      spool_([this] { return folders_.Rank(); }, keep_alive_),
      outputs_(config, context.gate.dumps_one_api(), folders_),
      entries_(context.entries, context.definitions, context.tally,
               /*expects_pairs=*/config.task() != Config::TASK_OVERFLOW_CHECK &&
                   (data_mode_ & kModeInput) != 0 && (data_mode_ & kModeOutput) != 0),
      mindspore_(config, data_mode_, filter_, entries_, outputs_) {}

void KernelRecorder::Begin(std::uint64_t id, std::string_view path) {
  has_had_files_ = true;
  while (open_.size() >= kMaxOpenKernelFiles || open_path_bytes_ > kMaxOpenPathBytes) {
    const std::uint64_t oldest = open_.begin()->first;
    End(oldest, KernelFileOutcome::kAbandoned);
    SettleReport(oldest, /*is_wanted=*/true);
  }
  File file;
  if (path.starts_with(kMindSporePrefix)) {
    if (!mindspore_.MayWant(path)) return;
  } else if (absl::StatusOr<adump::DumpName> name = adump::ParseDumpName(path); name.ok()) {
    file.name = *std::move(name);
    if (!Admit(file)) return;
  } else {
    file.fault = name.status();
  }
  file.path = path;
  open_path_bytes_ += path.size();
  if (open_.emplace(id, std::move(file)).first->second.awaits_kernel)
    waiting_reports_.push_back(id);
  if (waiting_reports_.size() > kMaxWaitingReports) {
    SettleReport(waiting_reports_.front(), !tally_.at_overflow_limit());
  }
}

bool KernelRecorder::Admit(File& file) {
  const bool checks_overflows = config_.task() == Config::TASK_OVERFLOW_CHECK;
  if (file.name.content == Content::kOverflow) {
    file.awaits_kernel = checks_overflows;
    return true;
  }
  const bool passes_filter = filter_.MayKeep(NameOf(file.name));
  if (checks_overflows) return AdmitOverflow(file, passes_filter);
  if (passes_filter) file.kernel = entries_.BeginFile(file.name);
  return passes_filter;
}

// The runtime dumps only kernels that overflow, and a graph's come just after their report. The
// report's name need not have its kernel's task.
bool KernelRecorder::AdmitOverflow(File& file, bool passes_filter) {
  const bool is_wanted = passes_filter && !tally_.at_overflow_limit();
  if (is_wanted) {
    ++tally_.overflows;
    file.kernel = entries_.BeginFile(file.name);
  }
  if (waiting_reports_.empty()) {
    if (is_wanted && file.name.iteration) ++kernels_without_report_;
    return is_wanted;
  }
  const auto same_task = std::ranges::find_if(waiting_reports_, [&](std::uint64_t id) {
    const adump::DumpName& report = open_.at(id).name;
    return report.task_id == file.name.task_id && report.stream_id == file.name.stream_id;
  });
  if (same_task == waiting_reports_.end() && !file.name.iteration) return is_wanted;
  const std::uint64_t report =
      same_task == waiting_reports_.end() ? waiting_reports_.back() : *same_task;
  if (is_wanted) file.kernel->overflow_report = open_.at(report).name.stem;
  SettleReport(report, is_wanted);
  return is_wanted;
}

void KernelRecorder::SettleReport(std::uint64_t id, bool is_wanted) {
  if (std::erase(waiting_reports_, id) == 0) return;
  File& file = open_.at(id);
  file.awaits_kernel = false;
  if (!is_wanted) {
    Forget(id);
  } else if (file.has_ended) {
    Finish(id);
  }
}

void KernelRecorder::Append(std::uint64_t id, std::array<std::string_view, 2> parts) {
  const auto found = open_.find(id);
  if (found == open_.end() || found->second.has_ended || !found->second.is_spooled_whole) return;
  const absl::Status status = spool_.Append(id, parts);
  found->second.is_spooled_whole = status.ok();
  found->second.fault.Update(status);
  found->second.bytes += parts[0].size() + parts[1].size();
  open_bytes_ += parts[0].size() + parts[1].size();
}

void KernelRecorder::Drop(std::uint64_t id) {
  std::erase(waiting_reports_, id);
  if (const KernelEntries::Ref& kernel = open_.at(id).kernel) entries_.EndFile(*kernel);
  Forget(id);
}

void KernelRecorder::End(std::uint64_t id, KernelFileOutcome outcome) {
  const auto found = open_.find(id);
  if (found == open_.end() || std::exchange(found->second.has_ended, true)) return;
  found->second.fault.Update(FaultOf(outcome));
  if (!found->second.awaits_kernel) Finish(id);
}

void KernelRecorder::Finish(std::uint64_t id) {
  File& file = open_.at(id);
  if (file.fault.ok()) file.fault = Decode(id, file);
  if (!file.fault.ok()) ReportDamage(id, file);
  if (file.kernel != nullptr) {
    // A damaged file has matched its filter all the same.
    if (!file.fault.ok()) filter_.Keeps(NameOf(file.name));
    entries_.EndFile(*file.kernel);
  }
  Forget(id);
}

void KernelRecorder::Forget(std::uint64_t id) {
  spool_.Discard(id);
  open_bytes_ -= open_.at(id).bytes;
  open_path_bytes_ -= open_.extract(id).mapped().path.size();
}

absl::Status KernelRecorder::Decode(std::uint64_t id, File& file) {
  const absl::StatusOr<adump::Source> source = spool_.Read(id);
  if (!source.ok()) return source.status();
  if (file.path.starts_with(kMindSporePrefix)) return mindspore_.Take(file.path, *source);
  if (file.name.content == Content::kOverflow)
    return outputs_.SaveOverflowReport(file.name, *source);
  return file.name.content == Content::kStatistics ? DecodeStatistics(file, *source)
                                                   : DecodeTensors(id, file, *source);
}

absl::Status KernelRecorder::DecodeStatistics(File& file, const adump::Source& source) {
  if (source.size() > adump::kMaxDeviceStatisticsBytes) {
    return absl::DataLossError(absl::StrCat("its statistics take more than the limit of ",
                                            adump::kMaxDeviceStatisticsBytes >> 20, " MiB"));
  }
  std::string buffer;
  const absl::StatusOr<std::string_view> text = source.Read(0, source.size(), buffer);
  if (!text.ok()) return text.status();
  absl::StatusOr<std::vector<adump::DeviceStatistics>> rows =
      adump::ParseDeviceStatistics(*text, file.kernel->statistics_header);
  if (!rows.ok()) return rows.status();
  if (file.kernel->statistics_header.empty()) return absl::DataLossError("it is empty");
  filter_.Keeps(NameOf(file.name));
  KeepWanted(*rows, data_mode_);

  // A later part of the same statistics file continues from a later slot.
  const auto begins = [&](Role role) {
    return std::ranges::any_of(
        *rows, [role](const auto& row) { return row.role == role && row.slot == 0; });
  };
  entries_.ConfirmFile(file.kernel, file.name, begins(Role::kInput), begins(Role::kOutput));
  file.kernel->op_name = file.name.op_name;
  for (const adump::DeviceStatistics& row : *rows) {
    const TensorReport report = ReportDeviceStatistics(row);
    outputs_.AddStatistics(file.name, report);
    entries_.AddTensor(*file.kernel, report, "");
  }
  return absl::OkStatus();
}

absl::Status KernelRecorder::DecodeTensors(std::uint64_t id, File& file,
                                           const adump::Source& source) {
  absl::StatusOr<adump::DumpFile> header = adump::ReadDumpFile(source);
  if (!header.ok()) return header.status();
  const KernelName name = NameOf(file.name, header->op_name);
  const bool checks_overflows = config_.task() == Config::TASK_OVERFLOW_CHECK;
  if (!filter_.Keeps(name)) {
    if (checks_overflows && tally_.overflows != 0) --tally_.overflows;
    return absl::OkStatus();
  }
  std::vector<adump::Tensor>& tensors = header->tensors;
  KeepWanted(tensors, data_mode_);
  const auto has = [&](Role role) {
    return std::ranges::count(tensors, role, &adump::Tensor::role) != 0;
  };
  entries_.ConfirmFile(file.kernel, file.name, has(Role::kInput), has(Role::kOutput));
  Kernel& kernel = *file.kernel;
  kernel.op_name =
      header->op_name.empty() ? file.name.op_name : header->op_name.substr(0, kMaxNameBytes);

  const bool saves =
      config_.task() == Config::TASK_STATISTICS ? filter_.SavesTensors(name) : !config_.raw_files();
  for (const adump::Tensor& tensor : tensors) {
    const std::string data_name =
        saves ? outputs_.SaveTensor(kernel.name, file.name, source, tensor) : "";
    if (tensor.role != Role::kInput && tensor.role != Role::kOutput) continue;
    const absl::StatusOr<TensorReport> report = ReportTensor(source, tensor, config_);
    if (!report.ok()) return report.status();
    outputs_.AddStatistics(file.name, *report);
    entries_.AddTensor(kernel, *report, data_name);
    keep_alive_();
  }
  outputs_.SaveRaw(file.path, file.name, spool_, id);
  if (checks_overflows) AnnounceOverflow(kernel);
  return absl::OkStatus();
}

void KernelRecorder::AnnounceOverflow(const Kernel& kernel) {
  notices_.SayOnce(
      "kernel overflow",
      absl::StrCat(
          "The device saw an overflow in ", kernel.name,
          ". That kernel, and any later kernel that overflows, is recorded in dump.json."));
  if (tally_.at_overflow_limit()) {
    notices_.SayOnce("overflow_nums",
                     "The overflows have reached `overflow_nums`, so recording has ended.");
  }
}

void KernelRecorder::ReportDamage(std::uint64_t id, const File& file) {
  const std::string place = outputs_.SaveDamaged(file.path, spool_, id);
  const std::string detail = absl::StrCat(
      DescribeFault(file.path, file.fault.message()),
      place.empty() ? "" : absl::StrCat(" The bytes that arrived are in ", place, "."));
  if (++damaged_files_ <= kMaxListedFiles)
    damage_.push_back({.reason = kGapKernelError, .detail = detail});
  if (++tally_.damaged_kernel_files <= kMaxAnnouncedFiles) {
    notices_.Say(absl::StrCat(detail, " Other kernels are kept."));
  } else {
    notices_.SayOnce("damaged kernels",
                     "More kernel files are unusable; each manifest.json lists them.");
  }
}

void KernelRecorder::Flush(std::vector<Gap>& gaps) {
  while (!waiting_reports_.empty()) {
    const bool is_owed = kernels_without_report_ != 0;
    if (is_owed) --kernels_without_report_;
    SettleReport(waiting_reports_.front(), is_owed || !tally_.at_overflow_limit());
  }
  mindspore_.Flush();
  entries_.Flush();
  outputs_.Commit();

  gaps.insert(gaps.end(), damage_.begin(), damage_.end());
  std::size_t listed = damage_.size();
  for (auto file = open_.begin(); file != open_.end() && listed < kMaxListedFiles;
       ++file, ++listed) {
    gaps.push_back({.reason = kGapKernelError,
                    .detail = DescribeFault(file->second.path, "its last chunk has not come")});
  }
  if (const std::uint64_t unlisted = damaged_files_ + open_.size() - listed; unlisted != 0) {
    gaps.push_back({.reason = kGapKernelError,
                    .detail = "More kernel files are unusable.",
                    .count = unlisted});
  }
  if (std::optional<Gap> gap = outputs_.Missing()) gaps.push_back(*std::move(gap));
}

void KernelRecorder::Expire() {
  for (auto next = open_.begin(); next != open_.end();) {
    auto& [id, file] = *next++;
    if (file.has_ended) continue;
    file.fault.Update(absl::DataLossError(kNeverEnded));
    End(id, KernelFileOutcome::kWhole);
    keep_alive_();
  }
}

}  // namespace tensortap
