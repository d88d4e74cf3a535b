#include "daemon/ingest/kernels/kernel_outputs.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/adump/output_files.h"
#include "daemon/journal/file_io.h"

namespace tensortap {
namespace {

constexpr char kTableName[] = "statistic.csv";
constexpr std::size_t kMaxUnwrittenRowBytes = std::size_t{256} << 10;
constexpr std::size_t kMaxDamagedNameBytes = 200;

}  // namespace

void KernelOutputs::AddStatistics(const adump::DumpName& name, const TensorReport& tensor) {
  if (config_.task() != v1::Config::TASK_STATISTICS) return;
  rows_ += FormatStatisticsRow(name, tensor, config_);
  if (rows_.size() > kMaxUnwrittenRowBytes) Commit();
}

void KernelOutputs::Commit() {
  if (!rows_.empty()) Note(WriteRows());
  rows_.clear();
}

absl::Status KernelOutputs::WriteRows() {
  const KernelFolders::Result folder = folders_.Flat();
  if (!folder.ok()) return folder.status();
  if (!table_.valid()) {
    absl::StatusOr<UniqueFd> file = (*folder)->OpenFile(kTableName, O_WRONLY | O_CREAT | O_EXCL);
    if (!file.ok()) return file.status();
    table_ = *std::move(file);
  }
  if (table_bytes_ == 0) rows_.insert(0, FormatStatisticsHeader(config_));
  if (int error = WriteAt(table_.get(), table_bytes_, rows_); error != 0) {
    // Half a row would spoil the next one too.
    if (ftruncate(table_.get(), static_cast<off_t>(table_bytes_)) != 0) error = errno;
    return (*folder)->Error(error, "write", kTableName);
  }
  table_bytes_ += rows_.size();
  return absl::OkStatus();
}

std::string KernelOutputs::SaveTensor(std::string_view record, const adump::DumpName& name,
                                      const adump::Source& source, const adump::Tensor& tensor) {
  const absl::StatusOr<std::string> data_name = WriteTensor(record, name, source, tensor);
  Note(data_name.status());
  return data_name.value_or("");
}

// msprobe's name holds a timestamp, so the file gets a second name that is the same in every run.
absl::StatusOr<std::string> KernelOutputs::WriteTensor(std::string_view record,
                                                       const adump::DumpName& name,
                                                       const adump::Source& source,
                                                       const adump::Tensor& tensor) {
  const KernelFolders::Result tensors = folders_.Tensors();
  if (!tensors.ok()) return tensors.status();
  namer_.BeginValue(absl::StrCat(record, ".", adump::RoleName(tensor.role)));
  std::string data_name =
      namer_.Name(absl::StrCat(".", tensor.slot),
                  tensor.has_values() && tensor.role <= adump::Role::kOutput ? ".npy" : ".bin");

  if (!is_one_api_) {
    const KernelFolders::Result flat = folders_.Flat();
    if (!flat.ok()) return flat.status();
    absl::StatusOr<std::string> written = adump::WriteTensor(**flat, name.stem, source, tensor);
    if (!written.ok() || written->empty()) return written;
    if (linkat((*flat)->fd(), written->c_str(), (*tensors)->fd(), data_name.c_str(), 0) == 0) {
      return data_name;
    }
  }
  // Some filesystems have no links.
  absl::StatusOr<std::string> written = adump::WriteTensor(**tensors, ".new", source, tensor);
  if (!written.ok() || written->empty()) return written;
  if (absl::Status status = (*tensors)->Move(*written, **tensors, data_name); !status.ok()) {
    (*tensors)->RemoveFile(*written);
    return status;
  }
  return data_name;
}

absl::Status KernelOutputs::SaveOverflowReport(const adump::DumpName& name,
                                               const adump::Source& source) {
  const absl::StatusOr<adump::DumpFile> file = adump::ReadDumpFile(source);
  if (!file.ok()) return file.status();
  for (const adump::Tensor& record : file->tensors) {
    if (record.role != adump::Role::kOutput) continue;
    const KernelFolders::Result folder = folders_.Flat();
    absl::Status status =
        folder.ok() ? adump::WriteOverflowReport(**folder, name.stem, source, record).status()
                    : folder.status();
    if (absl::IsDataLoss(status)) return status;
    Note(status);
  }
  return absl::OkStatus();
}

void KernelOutputs::SaveRaw(std::string_view path, const adump::DumpName& name, Spool& spool,
                            std::uint64_t id) {
  if (config_.task() != v1::Config::TASK_TENSOR || !(config_.raw_files() || is_one_api_)) return;
  const KernelFolders::Result folder = folders_.Raw(path, name, /*is_below_flat=*/!is_one_api_);
  Note(folder.ok() ? spool.Save(id, **folder, name.stem) : folder.status());
}

std::string KernelOutputs::SaveDamaged(std::string_view path, Spool& spool, std::uint64_t id) {
  // The end of the name is kept, so that `tensortap adump` can still read its numbers.
  std::string_view last = path.substr(path.rfind('/') + 1);
  if (last.size() > kMaxDamagedNameBytes) last.remove_prefix(last.size() - kMaxDamagedNameBytes);
  const std::string name = absl::StrCat(id, "-", adump::AsFileName(last));
  const KernelFolders::Result folder = folders_.Damaged();
  const absl::Status status = folder.ok() ? spool.Save(id, **folder, name) : folder.status();
  Note(status);
  return status.ok() ? absl::StrCat(kDamagedFolderName, "/", name) : "";
}

void KernelOutputs::Note(const absl::Status& status) {
  if (!status.ok()) ++failures_;
  first_error_.Update(status);
}

std::optional<Gap> KernelOutputs::Missing() const {
  if (failures_ == 0) return std::nullopt;
  return Gap{.reason = kGapWriteError,
             .detail = absl::StrCat("Kernels lack files or rows of statistic.csv: ",
                                    first_error_.message()),
             .count = failures_};
}

}  // namespace tensortap
