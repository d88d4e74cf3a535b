#include "tools/cli/ui/command.h"

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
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

}  // namespace tensortap
