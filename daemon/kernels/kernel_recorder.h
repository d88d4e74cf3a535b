// Puts one step's kernel files back together from their pieces, and has each decoded and written
// once it is whole. Whatever is wrong with a file concerns that file alone.
//
// Threading: one caller at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/formats/adump/dump_name.h"
#include "common/formats/adump/source.h"
#include "common/formats/manifest/manifest.h"
#include "daemon/calls/call_recorder.h"
#include "daemon/kernels/kernel_entries.h"
#include "daemon/kernels/kernel_filter.h"
#include "daemon/kernels/kernel_folders.h"
#include "daemon/kernels/kernel_outputs.h"
#include "daemon/kernels/mindspore_kernels.h"
#include "daemon/kernels/spool.h"
#include "daemon/output/notices.h"
#include "daemon/output/step_output.h"
#include "proto/abi/records.h"
#include "proto/config.pb.h"

namespace tensortap {

class KernelRecorder {
 public:
  // The references must outlive the recorder.
  KernelRecorder(const v1::Config& config, KernelFilter& filter, StepContext& context,
                 const StepOutput& output, KernelFolders::Place place, Notices& notices);

  void SetOrigin(const KernelOriginRecord& origin) { entries_.SetOrigin(origin); }

  // Each file's id must be higher than the last. Append and End ignore a file that isn't open, and
  // an unwanted file is never opened.
  void Begin(std::uint64_t id, std::string_view path);
  void Append(std::uint64_t id, std::array<std::string_view, 2> parts);
  void End(std::uint64_t id, KernelFileOutcome outcome);
  // Gives up on an open file without writing anything of it. The caller reports the loss.
  void Drop(std::uint64_t id);

  [[nodiscard]] bool IsOpen(std::uint64_t id) const { return open_.contains(id); }
  [[nodiscard]] bool has_open_files() const { return !open_.empty(); }
  // Returns how many bytes have arrived for the open files.
  [[nodiscard]] std::uint64_t open_bytes() const { return open_bytes_; }
  [[nodiscard]] bool has_had_files() const { return has_had_files_; }

  void Commit() { outputs_.Commit(); }
  [[nodiscard]] const absl::Status& first_write_error() const { return outputs_.first_error(); }

  // Writes what is still waiting, and adds what is missing to `gaps`. Call it before the step's
  // files are written.
  void Flush(std::vector<Gap>& gaps);
  // Gives up on the files that are still open.
  void Expire();
  // Removes what the step has written outside step<N>/rank<R>. Only destruction may follow.
  void RemoveFolders() { folders_.RemoveOuterFolders(keep_alive_); }

 private:
  struct File {
    std::string path;
    adump::DumpName name;
    // It is null for a file of MindSpore's, for an overflow report and for a file with a bad name.
    KernelEntries::Ref kernel;
    absl::Status fault;
    std::uint64_t bytes = 0;
    bool is_spooled_whole = true;
    // An overflow report waits for its kernel, because it is kept only if the kernel is.
    bool awaits_kernel = false;
    bool has_ended = false;
  };

  bool Admit(File& file);
  bool AdmitOverflow(File& file, bool passes_filter);
  void Finish(std::uint64_t id);
  void Forget(std::uint64_t id);
  absl::Status Decode(std::uint64_t id, File& file);
  absl::Status DecodeStatistics(File& file, const adump::Source& source);
  absl::Status DecodeTensors(std::uint64_t id, File& file, const adump::Source& source);
  void ReportDamage(std::uint64_t id, const File& file);
  void SettleReport(std::uint64_t id, bool is_wanted);
  void AnnounceOverflow(const Kernel& kernel);

  const v1::Config& config_;
  KernelFilter& filter_;
  RunTally& tally_;
  Notices& notices_;
  const std::function<void()>& keep_alive_;
  const std::uint8_t data_mode_;
  KernelFolders folders_;
  Spool spool_;
  KernelOutputs outputs_;
  KernelEntries entries_;
  MindSporeKernels mindspore_;

  std::map<std::uint64_t, File> open_;
  std::size_t open_path_bytes_ = 0;
  std::uint64_t open_bytes_ = 0;
  std::deque<std::uint64_t> waiting_reports_;
  std::uint64_t kernels_without_report_ = 0;
  bool has_had_files_ = false;
  std::vector<Gap> damage_;
  std::uint64_t damaged_files_ = 0;
};

}  // namespace tensortap
