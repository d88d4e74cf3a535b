// Reads a Config's check_settings. They may have come over the network, so whatever is absent or
// malformed reads as empty.
#ifndef TENSORTAP_DAEMON_CHECKS_SETTINGS_VIEW_H_
#define TENSORTAP_DAEMON_CHECKS_SETTINGS_VIEW_H_

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "common/formats/json/json_document.h"

namespace tensortap {

class SettingsView {
 public:
  explicit SettingsView(const JsonValue* value) : value_(value) {}

  SettingsView operator[](std::string_view key) const {
    const std::span<const JsonValue> members = items();
    const auto found = std::ranges::find(members, key, &JsonValue::key);
    return SettingsView(found == members.end() ? nullptr : &*found);
  }

  [[nodiscard]] std::span<const JsonValue> items() const {
    return value_ == nullptr ? std::span<const JsonValue>() : value_->items;
  }
  [[nodiscard]] std::string text() const { return value_ == nullptr ? "" : value_->text; }
  [[nodiscard]] bool is_true() const { return text() == "true"; }
  [[nodiscard]] double Number(double usual) const {
    double number = 0;
    return absl::SimpleAtod(text(), &number) ? number : usual;
  }

 private:
  const JsonValue* value_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_CHECKS_SETTINGS_VIEW_H_
