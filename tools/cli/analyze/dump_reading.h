// The commands that read dumps share these classes, for choosing steps and ranks and for showing
// progress.
#ifndef TENSORTAP_TOOLS_CLI_ANALYZE_DUMP_READING_H_
#define TENSORTAP_TOOLS_CLI_ANALYZE_DUMP_READING_H_

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"
#include "tools/cli/ui/command.h"
#include "tools/cli/ui/progress.h"

namespace tensortap {

class SelectionFlags {
 public:
  // Returns `arguments`, followed by --step and --rank.
  std::vector<Argument> AppendTo(std::vector<Argument> arguments);
  [[nodiscard]] absl::StatusOr<analysis::Run> Find(const std::string& path) const;

 private:
  std::optional<std::string> step_;
  std::optional<std::string> rank_;
};

class ReadingProgress {
 public:
  explicit ReadingProgress(std::uint64_t bytes) : progress_(0, bytes) {}

  analysis::OnBytes Listener();
  void Clear() { progress_.Clear(); }

 private:
  std::mutex mutex_;
  Progress progress_;
};

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_ANALYZE_DUMP_READING_H_
