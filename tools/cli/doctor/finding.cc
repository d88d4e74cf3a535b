#include "tools/cli/doctor/finding.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "absl/strings/str_format.h"
#include "common/base/user_text.h"
#include "proto/version.h"
#include "tools/cli/ui/json_output.h"

namespace tensortap {
namespace {

constexpr std::array<std::string_view, 4> kVerdictNames = {"ok", "absent", "warning", "failed"};

std::string_view NameOf(Verdict verdict) {
  return kVerdictNames.at(static_cast<std::size_t>(verdict));
}

std::string Line(std::string_view verdict, std::string_view check, std::string_view text) {
  return absl::StrFormat("%-8s %-22s %s\n", verdict, check, EscapeControls(text));
}

}  // namespace

std::string FormatFinding(const Finding& finding) {
  return Line(NameOf(finding.verdict), finding.check, finding.detail) +
         (finding.remedy.empty() ? "" : Line("", "", finding.remedy));
}

std::string FindingsAsJson(const std::vector<Finding>& findings, bool is_healthy) {
  Json checks = Json::array();
  for (const Finding& finding : findings) {
    checks.push_back({{"check", finding.check},
                      {"status", NameOf(finding.verdict)},
                      {"detail", finding.detail},
                      {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}});
  }
  const Json report = {{"version", kVersion}, {"ok", is_healthy}, {"checks", checks}};
  return FormatJson(report, 2) + "\n";
}

std::optional<Finding> ParseFinding(std::string_view json) {
  try {
    const Json item = Json::parse(json);
    const auto* name = std::ranges::find(kVerdictNames, item.at("status").get<std::string>());
    if (name == kVerdictNames.end()) return std::nullopt;
    return Finding{.check = item.at("check"),
                   .verdict = static_cast<Verdict>(name - kVerdictNames.begin()),
                   .detail = item.at("detail"),
                   .remedy = item.at("remedy")};
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace tensortap
