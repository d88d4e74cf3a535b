// Makes the entries of one step's state.json. Records must have passed CheckRecord.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "daemon/calls/call_recorder.h"

namespace tensortap {

class StateRecorder {
 public:
  // `context` must outlive the recorder.
  explicit StateRecorder(StepContext& context) : context_(context) {}

  void Add(std::string_view record);

 private:
  void AppendMembers(ByteReader& reader, ValueFindings& findings);

  StepContext& context_;
  absl::flat_hash_map<std::uint32_t, std::uint32_t> counts_;  // The key is the name's id.
  std::string text_;
};

}  // namespace tensortap
