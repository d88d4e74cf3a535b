// Describes where a call ran, in strings that stay valid after its Dump is freed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

struct Frame {
  // Parses "File train.py, line 37, in forward, \n return x". Any other text becomes the `file`.
  static Frame Parse(std::string_view text);

  // Returns a text such as "train.py:37 in forward".
  [[nodiscard]] std::string Location() const;

  std::string file;
  int line = 0;
  std::string function;
  std::string code;
};

// Returns the innermost frame of the user's own code, or else the innermost frame.
std::optional<Frame> UsersFrame(const Dump& dump, Id stack);
// Returns the call's stack. A backward call without one gets the stack of its forward call.
Id StackOf(const Dump& dump, Id call);

// Returns the frame for a text such as "model.py:37".
Frame FrameAt(std::string_view location);
// Returns the line that computes a tensor. In compiled code, each buffer has a line of its own.
std::optional<Frame> SourceOf(const Dump& dump, Id call, Id slot);

struct Place {
  // If `slot` is a buffer of a compiled kernel, the module and the source are that buffer's.
  static Place Of(const Dump& dump, Id call, Id slot = kNone);

  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::string name;
  std::string file;
  // The enclosing module or region, such as "last.attention (Attention)" or "optimizer", if any.
  std::string module;
  std::vector<std::string> parents;  // The outermost comes first.
  std::optional<Frame> source;
  std::vector<std::string> stack;
};

// Returns a text such as "float32 [4, 8]: max 2.5, min -1, mean 0.1, norm 9.7", or a non-tensor
// value as Python prints it.
std::string DescribeValue(const Dump& dump, Id slot);

}  // namespace tensortap::analysis
