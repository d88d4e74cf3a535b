// Defines --step and --rank, which the commands that read dumps share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/analysis/dumps/run.h"
#include "tools/cli/ui/command.h"

namespace tensortap {

class SelectionFlags {
 public:
  // Returns `arguments`, followed by --step and --rank.
  std::vector<Argument> AppendTo(std::vector<Argument> arguments);
  [[nodiscard]] absl::StatusOr<analysis::Selection> Parse() const;

 private:
  std::optional<std::string> step_;
  std::optional<std::string> rank_;
};

}  // namespace tensortap
