// Holds and formats the result of one of the checks of `tensortap doctor`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap {

enum class Verdict : std::uint8_t { kOk, kAbsent, kWarning, kFailed };

struct Finding {
  std::string check;
  Verdict verdict = Verdict::kOk;
  std::string detail;
  std::string remedy = {};
};

using FindingSink = std::function<void(Finding)>;

// Returns aligned lines for a terminal.
std::string FormatFinding(const Finding& finding);

std::string FindingsAsJson(const std::vector<Finding>& findings, bool is_healthy);

// Parses one item of "checks" in the JSON report. The Python probes write the same form.
std::optional<Finding> ParseFinding(std::string_view json);

}  // namespace tensortap
