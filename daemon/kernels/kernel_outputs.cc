#include "daemon/kernels/kernel_outputs.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/file_io.h"
#include "common/formats/adump/output_files.h"
#include "common/libc/unique_fd.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxUnwrittenRowBytes = std::size_t{256} << 10;
constexpr std::size_t kMaxDamagedNameBytes = 200;

}  // namespace

void KernelOutputs::AddStatistics(const adump::DumpName& name, const TensorReport& tensor,
                                  std::optional<std::uint64_t> graph) {
  if (config_.task() != v1::Config::TASK_STATISTICS) return;
  if (graph != graph_of_rows_) Commit();
  graph_of_rows_ = graph;
  rows_ += graph ? FormatMindSporeRow(name, tensor, config_)
                 : FormatStatisticsRow(name, tensor, config_);
  if (rows_.size() > kMaxUnwrittenRowBytes) Commit();
}

void KernelOutputs::Commit() {
  if (!rows_.empty()) Note(WriteRows());
  rows_.clear();
}

absl::Status KernelOutputs::WriteRows() {
  const KernelFolders::Result folder =
      graph_of_rows_ ? folders_.OfGraph(*graph_of_rows_) : folders_.Flat();
  if (!folder.ok()) return folder.status();
  const bool is_new = !table_bytes_.contains(graph_of_rows_);
  const absl::StatusOr<UniqueFd> table =
      (*folder)->OpenFile(kTableName, O_WRONLY | (is_new ? O_CREAT | O_EXCL : 0));
  if (!table.ok()) return table.status();
  std::uint64_t& bytes = table_bytes_[graph_of_rows_];
  if (bytes == 0) {
    rows_.insert(0,
                 graph_of_rows_ ? FormatMindSporeHeader(config_) : FormatStatisticsHeader(config_));
  }
  if (int error = WriteAt(table->get(), bytes, rows_); error != 0) {
    // Half a row would spoil the next one too.
    if (ftruncate(table->get(), static_cast<off_t>(bytes)) != 0) error = errno;
    return (*folder)->Error(error, "write", kTableName);
  }
  bytes += rows_.size();
  return absl::OkStatus();
}

// msprobe's name holds a timestamp, so the file gets a second name that is the same in every run.
std::string KernelOutputs::SaveTensor(std::string_view record, const adump::DumpName& name,
                                      const adump::Source& source, const adump::Tensor& tensor) {
  const KernelFolders::Result tensors = folders_.Tensors();
  if (!tensors.ok()) return NoFile(tensors.status());
  namer_.BeginValue(absl::StrCat(record, ".", adump::RoleName(tensor.role)));
  std::string data_name = namer_.Name(absl::StrCat(".", tensor.slot),
                                      tensor.has_values() && (tensor.role == adump::Role::kInput ||
                                                              tensor.role == adump::Role::kOutput)
                                          ? ".npy"
                                          : ".bin");

  if (!is_one_api_) {
    const KernelFolders::Result flat = folders_.Flat();
    if (!flat.ok()) return NoFile(flat.status());
    absl::StatusOr<std::string> written = adump::WriteTensor(**flat, name.stem, source, tensor);
    if (!written.ok() || written->empty()) return NoFile(written.status());
    if (linkat((*flat)->fd(), written->c_str(), (*tensors)->fd(), data_name.c_str(), 0) == 0) {
      (*tensors)->NoteWritten(data_name);
      return data_name;
    }
  }
  // Some filesystems have no links.
  absl::StatusOr<std::string> written = adump::WriteTensor(**tensors, ".new", source, tensor);
  if (!written.ok() || written->empty()) return NoFile(written.status());
  if (absl::Status status = (*tensors)->Move(*written, **tensors, data_name); !status.ok()) {
    (*tensors)->RemoveFile(*written);
    return NoFile(status);
  }
  return data_name;
}

std::string KernelOutputs::SaveMindSporeTensor(std::string_view record, std::uint64_t graph,
                                               std::string_view file, const adump::Source& source,
                                               const TensorReport& tensor) {
  const KernelFolders::Result tensors = folders_.Tensors();
  if (!tensors.ok()) return NoFile(tensors.status());
  const KernelFolders::Result own = folders_.OfGraph(graph);
  if (!own.ok()) return NoFile(own.status());
  namer_.BeginValue(absl::StrCat(record, ".", adump::RoleName(tensor.role)));
  std::string data_name = namer_.Name(absl::StrCat(".", tensor.slot), ".npy");
  absl::StatusOr<std::string> written =
      adump::WriteCopy(**own, absl::StripSuffix(file, ".npy"), source, ".npy");
  if (!written.ok()) return NoFile(written.status());
  if (linkat((*own)->fd(), written->c_str(), (*tensors)->fd(), data_name.c_str(), 0) == 0) {
    (*tensors)->NoteWritten(data_name);
    return data_name;
  }
  written = adump::WriteCopy(**tensors, data_name, source);
  return written.ok() ? *written : NoFile(written.status());
}

void KernelOutputs::SaveCopy(std::string_view folder, std::string_view file,
                             const adump::Source& source) {
  const KernelFolders::Result place =
      folder.empty() ? folders_.Root() : folders_.BelowRank({std::string(folder)});
  Note(place.ok() ? adump::WriteCopy(**place, file, source).status() : place.status());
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
  return status.ok() ? absl::StrCat(kDamagedFolderName, "/", name) : NoFile(status);
}

void KernelOutputs::Note(const absl::Status& status) {
  if (!status.ok()) ++failures_;
  first_error_.Update(status);
}

std::string KernelOutputs::NoFile(const absl::Status& status) {
  Note(status);
  return "";
}

std::optional<Gap> KernelOutputs::Missing() const {
  if (failures_ == 0) return std::nullopt;
  return Gap{
      .reason = kGapWriteError,
      .detail = absl::StrCat("Some kernels' files or rows of statistic.csv could not be written: ",
                             first_error_.message()),
      .count = failures_};
}

}  // namespace tensortap
