// Where a call ran, in words that outlast its dump.
#ifndef TENSORTAP_TOOLS_ANALYSIS_FLOW_PLACE_H_
#define TENSORTAP_TOOLS_ANALYSIS_FLOW_PLACE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

struct Frame {
  // From "File train.py, line 37, in forward, \n return x". Other text becomes the `file`.
  static Frame Parse(std::string_view text);

  // "train.py:37 in forward".
  [[nodiscard]] std::string Location() const;

  std::string file;
  int line = 0;
  std::string function;
  std::string code;
};

// The innermost frame outside the framework and the dumper, or else the innermost.
std::optional<Frame> UsersFrame(const Dump& dump, Id stack);
// A gradient has its forward call's.
Id StackOf(const Dump& dump, Id call);

struct Place {
  static Place Of(const Dump& dump, Id call);

  std::int64_t step = 0;
  std::int64_t rank = 0;
  std::string name;
  std::string file;
  std::string module;                // "last.attention (Attention)", "optimizer" or nothing.
  std::vector<std::string> parents;  // Outermost first.
  std::optional<Frame> source;
  std::vector<std::string> stack;
};

// "float32 [4, 8]: max 2.5, min -1, mean 0.1, norm 9.7", or a plain value as Python prints it.
std::string DescribeValue(const Dump& dump, Id slot);

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_FLOW_PLACE_H_
