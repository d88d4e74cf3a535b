// Reads what MindSpore's own dumper wrote in one step. Each file or row has one tensor, in the
// order in which they were dumped. Consecutive tensors of one kernel make one record.
//
// The producer names a file by kMindSporePrefix and one of these:
//   <graph>/<tensor's file>.npy
//   <graph>/statistic.csv                     some of its rows, after its header
//   graphs/<file>, execution_order/<file>     MindSpore's account of a graph
//   kernel_kbyk_dump.json                     what the dumper was asked for
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/source.h"
#include "daemon/kernels/kernel_entries.h"
#include "daemon/kernels/kernel_filter.h"
#include "daemon/kernels/kernel_outputs.h"
#include "daemon/kernels/tensor_report.h"
#include "proto/config.pb.h"

namespace tensortap {

inline constexpr std::string_view kMindSporePrefix = "mindspore:";

inline KernelName NameOf(const adump::DumpName& name, std::string_view true_name = {}) {
  return {.type = name.op_type, .name = name.op_name, .true_name = true_name};
}

class MindSporeKernels {
 public:
  // The references must outlive this object.
  MindSporeKernels(const v1::Config& config, std::uint8_t data_mode, KernelFilter& filter,
                   KernelEntries& entries, KernelOutputs& outputs)
      : config_(config),
        data_mode_(data_mode),
        filter_(filter),
        entries_(entries),
        outputs_(outputs) {}

  // Judges by the path alone, so that an unwanted file is never stored. Paths include the prefix.
  bool MayWant(std::string_view path);
  // Fails if the file is unusable.
  absl::Status Take(std::string_view path, const adump::Source& source);

  // Ends the records that were waiting for more tensors.
  void Flush();

 private:
  struct Running {
    KernelEntries::Ref kernel;
    std::string identity;
    std::pair<adump::Role, int> next_place;
  };

  absl::Status TakeTensor(std::uint64_t graph, std::string_view file, const adump::Source& source);
  absl::Status TakeStatistics(std::uint64_t graph, const adump::Source& source);
  [[nodiscard]] bool Wants(adump::Role role) const;
  Kernel& KernelOf(std::uint64_t graph, adump::DumpName name, const TensorReport& tensor);

  const v1::Config& config_;
  const std::uint8_t data_mode_;
  KernelFilter& filter_;
  KernelEntries& entries_;
  KernelOutputs& outputs_;
  std::map<std::uint64_t, Running> running_;  // The key is the stream's id.
};

}  // namespace tensortap
