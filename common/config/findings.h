// Gathers what is wrong with a config, so that one run reports all of it.
#ifndef TENSORTAP_COMMON_CONFIG_FINDINGS_H_
#define TENSORTAP_COMMON_CONFIG_FINDINGS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/formats/json/json_document.h"

namespace tensortap {

// A value, and how a message refers to it. The value is borrowed.
struct Setting {
  std::string origin;  // The file, or the arguments.
  std::string name;    // Such as "statistics.list".
  const JsonValue* value = nullptr;

  [[nodiscard]] bool given() const {
    return value != nullptr && value->kind != JsonValue::Kind::kNull;
  }
};

class ConfigFindings {
 public:
  // Of each kind. One more line says that there were others.
  static constexpr std::size_t kMaxLines = 20;

  void Refuse(std::string_view origin, std::string_view message);
  void Warn(std::string_view origin, std::string_view message);

  // Reads `<origin>: "<name>" is <value>, <complaint>`, or `has <item>` for an item of a list.
  void Refuse(const Setting& setting, std::string_view complaint);
  void Refuse(const Setting& setting, const JsonValue& item, std::string_view complaint);
  void Warn(const Setting& setting, std::string_view complaint);

  // The errors, a line each, and then the warnings, which often explain them.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::vector<std::string> errors_;
  std::vector<std::string> warnings_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_FINDINGS_H_
