// Parses msprobe's command lines. CLI11 can't, because it does not accept a flag such as -hl, which
// has one dash and two letters.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/msprobe/result_files.h"

namespace tensortap {

struct MsprobeFlags {
  // `words` begin with -f and a framework for msprobe 8.1.2, or with the command for msprobe 26.
  static absl::StatusOr<MsprobeFlags> Parse(const std::vector<std::string>& words);

  std::string command;
  std::string input;
  std::string target;
  std::string golden;
  std::set<std::int64_t> ranks;  // An empty set selects all.
  std::set<std::int64_t> steps;
  std::vector<std::string> maps;
  analysis::ResultOptions results{.folder = "./output"};
};

std::string_view MsprobeUsage();

// Splits each word such as --flag=value in two.
std::vector<std::string> SplitAtEquals(const std::vector<std::string>& words);

// Returns whether `word` is a flag that gives one of the two runs to msprobe 26's `compare`.
bool IsRunFlag(std::string_view word);

}  // namespace tensortap
