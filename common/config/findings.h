// Gathers the errors and warnings about a config, so that the user sees all of them at once.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "common/formats/json/json_document.h"

namespace tensortap {

// One value of a config, and the words with which a message refers to it. It does not own the
// value.
struct Setting {
  std::string origin;  // This is the file's name, or "arguments".
  std::string name;    // This is the key's full name, such as "statistics.list".
  const JsonValue* value = nullptr;

  [[nodiscard]] bool given() const {
    return value != nullptr && value->kind != JsonValue::Kind::kNull;
  }
};

class ConfigFindings {
 public:
  // At most this many errors and this many warnings are kept. One more line says that there are
  // others.
  static constexpr std::size_t kMaxLines = 20;

  void Refuse(std::string_view origin, std::string_view message);
  void Warn(std::string_view origin, std::string_view message);

  // These write `<origin>: "<name>" is <value>, <complaint>`. For an item of a list they write `has
  // <item>` in place of `is <value>`.
  void Refuse(const Setting& setting, std::string_view complaint);
  void Refuse(const Setting& setting, const JsonValue& item, std::string_view complaint);
  void Warn(const Setting& setting, std::string_view complaint);

  // Returns OK if there is no error. Otherwise the message has a line for each error, and then the
  // warnings, which often explain the errors.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  std::vector<std::string> errors_;
  std::vector<std::string> warnings_;
};

}  // namespace tensortap
