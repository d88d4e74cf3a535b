// Writes the files that the task wants for each kernel, apart from the kernel's record in
// dump.json.
//
// Failures to write are counted rather than returned, since the ring must be drained regardless.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/source.h"
#include "common/formats/dump/tensor_file_namer.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/kernels/kernel_folders.h"
#include "daemon/kernels/spool.h"
#include "daemon/kernels/tensor_report.h"
#include "proto/config.pb.h"

namespace tensortap {

inline constexpr char kTableName[] = "statistic.csv";

class KernelOutputs {
 public:
  // The references must outlive this object.
  KernelOutputs(const v1::Config& config, bool is_one_api, KernelFolders& folders)
      : config_(config), is_one_api_(is_one_api), folders_(folders) {}

  // `graph` is set for the tensors of MindSpore's own dump.
  void AddStatistics(const adump::DumpName& name, const TensorReport& tensor,
                     std::optional<std::uint64_t> graph = std::nullopt);

  // Saves the tensor, and returns its file's name in dump_tensor_data, or "" if it has no file.
  std::string SaveTensor(std::string_view record, const adump::DumpName& name,
                         const adump::Source& source, const adump::Tensor& tensor);

  // DataLoss: the file is no overflow report.
  absl::Status SaveOverflowReport(const adump::DumpName& name, const adump::Source& source);

  // These two take the file out of the spool. SaveRaw does nothing unless raw files are wanted.
  // SaveDamaged returns where the bytes now are, or "" if they could not be kept.
  void SaveRaw(std::string_view path, const adump::DumpName& name, Spool& spool, std::uint64_t id);
  std::string SaveDamaged(std::string_view path, Spool& spool, std::uint64_t id);

  // These two write MindSpore's own dump, whose files keep their names and are grouped by graph.
  std::string SaveMindSporeTensor(std::string_view record, std::uint64_t graph,
                                  std::string_view file, const adump::Source& source,
                                  const TensorReport& tensor);
  // The copy goes in rank_<R>/<folder>, or in the dump path itself if `folder` is empty.
  void SaveCopy(std::string_view folder, std::string_view file, const adump::Source& source);

  // Appends the new rows to statistic.csv.
  void Commit();

  [[nodiscard]] const absl::Status& first_error() const { return first_error_; }
  [[nodiscard]] std::optional<Gap> Missing() const;

 private:
  absl::Status WriteRows();
  void Note(const absl::Status& status);
  // Notes the status, and returns the empty name of a tensor that has no file.
  std::string NoFile(const absl::Status& status);

  const v1::Config& config_;
  const bool is_one_api_;
  KernelFolders& folders_;
  TensorFileNamer namer_;

  // MindSpore has one table for each graph. CANN's kernels share one table, whose key is empty. All
  // of `rows_` belongs to the table of `graph_of_rows_`.
  std::map<std::optional<std::uint64_t>, std::uint64_t> table_bytes_;
  std::optional<std::uint64_t> graph_of_rows_;
  std::string rows_;

  std::uint64_t failures_ = 0;
  absl::Status first_error_;
};

}  // namespace tensortap
