// The names, frames and stacks that a ring has defined, ready to be written as JSON.
//
// Only the Add functions accept untrusted input. The others must be given ids that are defined.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "proto/abi/name_table.h"
#include "proto/abi/records.h"

namespace tensortap {

class DefinitionTable {
 public:
  // DataLoss: the record is malformed, or the definitions have outgrown their limit.
  absl::Status AddName(std::string_view record);
  absl::Status AddFrame(std::string_view record);
  absl::Status AddStack(std::string_view record);

  [[nodiscard]] const NameTable& names() const { return names_; }
  // The empty stack, 0, counts as defined.
  [[nodiscard]] bool HasStack(std::uint32_t id) const { return id <= stacks_.size(); }

  // Returns the name as it would appear between the quotes of a JSON string.
  [[nodiscard]] const std::string& escaped_name(std::uint32_t id) const {
    return escaped_names_[id - 1];
  }
  void AppendQuotedCallName(CallId call, Direction direction, std::string& out) const;

  // Appends the stack's frames, as the JSON array that stack.json has for it.
  void AppendFrames(std::uint32_t stack, std::string& out) const;

  // Returns "file:line" of the innermost frame, or an empty string for the empty stack.
  [[nodiscard]] std::string Location(std::uint32_t stack) const;

 private:
  struct Frame {
    std::string location;
    std::string quoted;  // It is empty if the frame has no source line.
  };

  absl::Status Admit(std::uint32_t id, std::size_t defined, std::size_t bytes);

  NameTable names_;
  std::vector<std::string> escaped_names_;
  std::vector<Frame> frames_;
  std::vector<StackRecord> stacks_;
  std::size_t bytes_ = 0;
};

}  // namespace tensortap
