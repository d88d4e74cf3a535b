#include "tools/cli/analyze/dump_reading.h"

#include <tuple>

#include "absl/strings/numbers.h"

namespace tensortap {

std::vector<Argument> SelectionFlags::AppendTo(std::vector<Argument> arguments) {
  arguments.push_back(
      {.name = "--step", .help = "Read only this step", .value = &step_, .value_name = "N"});
  arguments.push_back(
      {.name = "--rank", .help = "Read only this rank", .value = &rank_, .value_name = "N"});
  return arguments;
}

absl::StatusOr<analysis::Selection> SelectionFlags::Parse() const {
  analysis::Selection selection;
  for (const auto& [flag, text, number] :
       {std::tuple("--step", step_, &selection.step), {"--rank", rank_, &selection.rank}}) {
    if (text && (!absl::SimpleAtoi(*text, &number->emplace()) || **number < 0)) {
      return UsageError(flag, " takes one number from 0 up, not \"", *text, "\".");
    }
  }
  return selection;
}

}  // namespace tensortap
