// Makes the entries of one step's tokens.json, which docs/reference/tokens.md defines.
//
// Each comes as a state record that has passed CheckRecord. A member that is a text of the type
// "bytes" is written as base64.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "daemon/calls/call_recorder.h"
#include "daemon/ring/byte_reader.h"

namespace tensortap {

class TokenRecorder {
 public:
  static constexpr std::string_view kPrefix = "Tokens.";

  // `context` must outlive the recorder.
  explicit TokenRecorder(StepContext& context) : context_(context) {}

  // `reader` is at the first member of the record's object.
  void Add(const StateRecord& head, ByteReader& reader);

 private:
  void AppendBytes(std::string_view key, std::string_view bytes);

  StepContext& context_;
  std::uint32_t count_ = 0;
  std::string previous_rows_;
  std::string text_;
};

}  // namespace tensortap
