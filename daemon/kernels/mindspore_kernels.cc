#include "daemon/kernels/mindspore_kernels.h"

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/formats/adump/mindspore_files.h"
#include "proto/abi/gate.h"

namespace tensortap {
namespace {

using adump::Role;

constexpr std::string_view kTensorType = "mindspore.Tensor";
constexpr std::string_view kSettingsName = "kernel_kbyk_dump.json";
constexpr std::size_t kMaxStreams = 256;

// Splits a path into its folder and the file in that folder.
std::pair<std::string_view, std::string_view> PartsOf(std::string_view path) {
  return absl::StrSplit(path.substr(kMindSporePrefix.size()), absl::MaxSplits('/', 1));
}

}  // namespace

bool MindSporeKernels::MayWant(std::string_view path) {
  const auto name = adump::ParseMindSporeTensorName(PartsOf(path).second);
  return !name.ok() || (filter_.MayKeep(NameOf(name->kernel)) && Wants(name->role));
}

absl::Status MindSporeKernels::Take(std::string_view path, const adump::Source& source) {
  const auto [folder, file] = PartsOf(path);
  std::uint64_t graph = 0;
  if (folder == kSettingsName) {
    outputs_.SaveCopy("", kSettingsName, source);
  } else if (folder == "graphs" || folder == "execution_order") {
    outputs_.SaveCopy(folder, file, source);
  } else if (!absl::SimpleAtoi(folder, &graph)) {
    return absl::InvalidArgumentError("its folder is not the number of a graph");
  } else {
    return file == kTableName ? TakeStatistics(graph, source) : TakeTensor(graph, file, source);
  }
  return absl::OkStatus();
}

absl::Status MindSporeKernels::TakeTensor(std::uint64_t graph, std::string_view file,
                                          const adump::Source& source) {
  const absl::StatusOr<adump::MindSporeTensorName> name = adump::ParseMindSporeTensorName(file);
  if (!name.ok()) return name.status();
  if (!filter_.Keeps(NameOf(name->kernel))) return absl::OkStatus();
  absl::StatusOr<adump::Tensor> tensor = adump::ReadNpy(source);
  if (!tensor.ok()) return tensor.status();
  tensor->role = name->role;
  tensor->slot = name->slot;
  absl::StatusOr<TensorReport> report = ReportTensor(source, *tensor, config_);
  if (!report.ok()) return report.status();
  report->type = kTensorType;
  report->format = name->format;
  report->data_type =
      name->data_type.empty() ? adump::MindSporeTypeName(tensor->data_type) : name->data_type;

  Kernel& kernel = KernelOf(graph, name->kernel, *report);
  const bool saves =
      config_.task() != v1::Config::TASK_STATISTICS || filter_.SavesTensors(NameOf(name->kernel));
  const std::string data_name =
      saves ? outputs_.SaveMindSporeTensor(kernel.name, graph, file, source, *report) : "";
  outputs_.AddStatistics(name->kernel, *report, graph);
  entries_.AddTensor(kernel, *report, data_name);
  return absl::OkStatus();
}

absl::Status MindSporeKernels::TakeStatistics(std::uint64_t graph, const adump::Source& source) {
  if (source.size() > adump::kMaxDeviceStatisticsBytes) {
    return absl::DataLossError(absl::StrCat("its rows take more than the limit of ",
                                            adump::kMaxDeviceStatisticsBytes >> 20, " MiB"));
  }
  std::string buffer;
  const absl::StatusOr<std::string_view> text = source.Read(0, source.size(), buffer);
  if (!text.ok()) return text.status();
  auto rows = adump::ParseMindSporeStatistics(*text);
  if (!rows.ok()) return rows.status();
  for (adump::MindSporeStatistics& row : *rows) {
    const KernelName name = NameOf(row.kernel, row.true_name);
    if (!filter_.MayKeep(name) || !filter_.Keeps(name) || !Wants(row.tensor.role)) continue;
    TensorReport report = ReportDeviceStatistics(row.tensor);
    report.type = kTensorType;
    Kernel& kernel = KernelOf(graph, row.kernel, report);
    kernel.op_name = row.kernel.op_name = row.true_name;
    outputs_.AddStatistics(row.kernel, report, graph);
    entries_.AddTensor(kernel, report, "");
  }
  return absl::OkStatus();
}

bool MindSporeKernels::Wants(Role role) const {
  return (data_mode_ & (role == Role::kInput ? kModeInput : kModeOutput)) != 0;
}

// Within one run of a kernel the slots only rise, so a lower slot begins the kernel's next run.
Kernel& MindSporeKernels::KernelOf(std::uint64_t graph, adump::DumpName name,
                                   const TensorReport& tensor) {
  if (running_.size() >= kMaxStreams && !running_.contains(name.stream_id)) Flush();
  Running& running = running_[name.stream_id];
  std::string identity = absl::StrCat(graph, "/", name.op_type, ".", name.op_name);
  if (identity != running.identity || std::pair(tensor.role, tensor.slot) < running.next_place) {
    if (running.kernel != nullptr) entries_.EndFile(*running.kernel);
    name.iteration = 0;  // It is a graph's kernel, so no second file is awaited.
    running = {.kernel = entries_.BeginFile(name),
               .identity = std::move(identity),
               .next_place = {Role::kInput, 0}};
    running.kernel->op_name = name.op_name;
  }
  const auto [role, slot] = running.next_place;
  KernelEntries::SkipSlots(*running.kernel, tensor.role,
                           tensor.slot - (role == tensor.role ? slot : 0));
  running.next_place = {tensor.role, tensor.slot + 1};
  return *running.kernel;
}

void MindSporeKernels::Flush() {
  for (const auto& [stream, running] : std::exchange(running_, {})) {
    entries_.EndFile(*running.kernel);
  }
}

}  // namespace tensortap
