// Gives each kernel of a step its name and its one record, however many files it comes in.
//
// Names and places go by the order in which files begin. That is the device's order, and doesn't
// depend on how their chunks interleave.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/formats/adump/dump_name.h"
#include "daemon/calls/entry_writer.h"
#include "daemon/calls/value_writer.h"
#include "daemon/kernels/tensor_report.h"
#include "daemon/ring/definition_table.h"
#include "proto/abi/records.h"

namespace tensortap {

struct Kernel {
  std::string name;
  std::string op_name;
  std::string overflow_report;
  // A later part of the same statistics file comes without the header.
  std::string statistics_header;

  // Only KernelEntries uses the remaining members.
  std::uint64_t key = 0;
  KernelOriginRecord origin{};
  std::optional<std::uint64_t> device;
  std::string pair_key;  // It is set until the file with the kernel's outputs begins.
  int open_files = 0;
  std::string inputs;  // These two hold tensors' descriptions, each followed by a comma.
  std::string outputs;
  ValueFindings findings;
  // These are the findings of the record that is in the journal, if there is one.
  std::optional<ValueFindings> written;
  bool has_unwritten_changes = false;
  std::size_t counted_bytes = 0;
  int times_remembered = 0;
};

class KernelEntries {
 public:
  using Ref = std::shared_ptr<Kernel>;

  // With `expects_pairs`, an eager kernel has a file for its inputs and then one for its outputs.
  // The references must outlive this object.
  KernelEntries(EntryWriter& entries, const DefinitionTable& definitions, RunTally& tally,
                bool expects_pairs)
      : entries_(entries),
        definitions_(definitions),
        tally_(tally),
        expects_pairs_(expects_pairs) {}

  void SetOrigin(const KernelOriginRecord& origin);

  // Returns the kernel to which a new file belongs. EndFile must follow.
  Ref BeginFile(const adump::DumpName& name);
  // Call it once the file has been read. If the file turns out to belong to another kernel,
  // `kernel` is replaced with a new one.
  void ConfirmFile(Ref& kernel, const adump::DumpName& name, bool has_inputs, bool has_outputs);
  void AddTensor(Kernel& kernel, const TensorReport& tensor, const std::string& data_name);
  // Nulls stand for tensors that weren't dumped, so that later ones keep their places.
  static void SkipSlots(Kernel& kernel, adump::Role role, int count);
  void EndFile(Kernel& kernel);

  // Writes the records that were waiting for more.
  void Flush();

 private:
  struct Remembered {
    Ref kernel;
    absl::flat_hash_map<std::string, Ref>* table;
    std::string key;
  };

  Ref Add(const adump::DumpName& name);
  void WriteParent(const Kernel& kernel, const adump::DumpName& name);
  void Remember(const Ref& kernel, absl::flat_hash_map<std::string, Ref>& table,
                const std::string& key);
  void ForgetOldest();
  void Write(Kernel& kernel);

  EntryWriter& entries_;
  const DefinitionTable& definitions_;
  RunTally& tally_;
  const bool expects_pairs_;

  KernelOriginRecord origin_{};
  std::string quoted_origin_ = "null";
  absl::flat_hash_set<std::uint64_t> origins_;
  std::uint32_t kernels_ = 0;
  // This counts the kernels that have had each name. The key is the name's hash.
  absl::flat_hash_map<std::size_t, std::uint32_t> counts_;
  // This maps "<api>_<n>" to the name of that API call's record.
  absl::flat_hash_map<std::string, std::string> api_records_;

  // These are the recent kernels for which more files may come, and the two ways to find them.
  std::deque<Remembered> remembered_;
  std::size_t remembered_bytes_ = 0;
  absl::flat_hash_map<std::string, Ref> by_pair_key_;
  absl::flat_hash_map<std::string, Ref> by_statistics_file_;
};

}  // namespace tensortap
