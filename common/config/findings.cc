#include "common/config/findings.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tensortap {
namespace {

void AddLine(std::string_view origin, std::string_view message, std::vector<std::string>& lines) {
  if (lines.size() > ConfigFindings::kMaxLines) return;
  const bool full = lines.size() == ConfigFindings::kMaxLines;
  lines.push_back(
      absl::StrCat(origin, ": ", full ? "there are more problems, which are not shown." : message));
}

std::string Sentence(const Setting& setting, const JsonValue& item, std::string_view complaint) {
  return absl::StrCat("\"", setting.name, &item == setting.value ? "\" is " : "\" has ",
                      item.Show(), ", ", complaint);
}

}  // namespace

void ConfigFindings::Refuse(std::string_view origin, std::string_view message) {
  AddLine(origin, message, errors_);
}

void ConfigFindings::Warn(std::string_view origin, std::string_view message) {
  AddLine(origin, message, warnings_);
}

void ConfigFindings::Refuse(const Setting& setting, std::string_view complaint) {
  Refuse(setting, *setting.value, complaint);
}

void ConfigFindings::Refuse(const Setting& setting, const JsonValue& item,
                            std::string_view complaint) {
  Refuse(setting.origin, Sentence(setting, item, complaint));
}

void ConfigFindings::Warn(const Setting& setting, std::string_view complaint) {
  Warn(setting.origin, Sentence(setting, *setting.value, complaint));
}

absl::Status ConfigFindings::status() const {
  if (errors_.empty()) return absl::OkStatus();
  std::string message = absl::StrJoin(errors_, "\n");
  for (const std::string& warning : warnings_) absl::StrAppend(&message, "\n", warning);
  return absl::InvalidArgumentError(message);
}

}  // namespace tensortap
