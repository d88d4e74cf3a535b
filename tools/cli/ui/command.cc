#include "tools/cli/ui/command.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "common/net/exit_codes.h"

namespace tensortap {

void Warn(std::string_view message) {
  for (const std::string_view line : absl::StrSplit(message, '\n', absl::SkipEmpty())) {
    std::cerr << absl::StrCat("tensortap: ", EscapeControls(line), "\n");
  }
}

int Fail(const absl::Status& why) {
  Warn(why.message());
  return absl::IsInvalidArgument(why) ? kExitUsage : EXIT_FAILURE;
}

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace tensortap
