// What one of the doctor's checks found.
#ifndef TENSORTAP_TOOLS_CLI_DOCTOR_FINDING_H_
#define TENSORTAP_TOOLS_CLI_DOCTOR_FINDING_H_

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

// Aligned lines for a terminal.
std::string FormatFinding(const Finding& finding);

std::string FindingsAsJson(const std::vector<Finding>& findings, bool is_healthy);

// One item of that JSON's "checks", as the probes write them too.
std::optional<Finding> ParseFinding(std::string_view json);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_DOCTOR_FINDING_H_
