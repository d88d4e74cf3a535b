// Works out the micro-batch of each record of one step, and whether the record is of training,
// evaluation or recomputation. PassRecord in proto/abi/records.h has the rules.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/abi/name_table.h"
#include "proto/abi/records.h"

namespace tensortap {

struct PassLabel {
  enum class Mode : std::uint8_t { kUnknown, kTraining, kEvaluation, kRecomputation };

  // Appends the label's members, each with a comma before it.
  void Append(std::string& out) const;

  std::uint32_t micro_batch = kNoMicroBatch;
  Mode mode = Mode::kUnknown;  // The mode stays unknown if the host sends no PassRecord.
};

class PassLabels {
 public:
  void Set(PassRecord pass);
  [[nodiscard]] PassLabel current() const { return current_; }

  // Call these as each call begins and ends. End may correct the label that Begin gave.
  PassLabel Begin(const CallRecord& call, const NameTable& names);
  void End(const CallRecord& call, const NameTable& names, PassLabel& label);

 private:
  // A name's forward calls belong to `micro_batch` from the first index to the last.
  struct Run {
    std::uint32_t first_index;
    std::uint32_t last_index;
    std::uint32_t micro_batch;
  };

  PassLabel Label(const CallRecord& call);

  PassLabel current_;
  // This counts the open backward calls of Functions, other than those of activation checkpoints.
  int functions_computing_gradients_ = 0;
  std::uint32_t micro_batch_of_last_backward_ = kNoMicroBatch;
  absl::flat_hash_map<std::uint32_t, std::vector<Run>> runs_;  // The key is the name's id.
};

}  // namespace tensortap
