// Reads the keys of one object, and spells the result as JSON in which every key is present.
// That is how a training check's settings reach both the daemon and the trainer's Python.
#ifndef TENSORTAP_COMMON_CONFIG_SETTLED_OBJECT_H_
#define TENSORTAP_COMMON_CONFIG_SETTLED_OBJECT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/spelling.h"
#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/abi/number_set.h"

namespace tensortap {

struct CountRule {
  std::int64_t usual;
  std::int64_t least;
  std::int64_t most = kLargestStep;
  bool only_warns = false;
};

// A finite number, quoted or not.
std::optional<double> ToReal(const JsonValue& value);

std::string JsonList(const std::vector<std::string>& json_items);
std::string JsonListOfTexts(const std::vector<std::string>& texts);

class SettledObject {
 public:
  SettledObject(Settings settings, ConfigFindings& findings)
      : settings_(std::move(settings)), findings_(findings) {}

  Setting operator[](std::string_view key) const { return settings_[key]; }

  // Each of these reads a key, adds it, and returns its value.
  bool Boolean(std::string_view key, bool usual = false);
  std::int64_t Count(std::string_view key, const CountRule& rule);
  std::string_view Choice(std::string_view key, Words choices);  // The first is the default.
  std::vector<std::string> Texts(std::string_view key);

  void Add(std::string_view key, std::string_view json);

  [[nodiscard]] std::string Json() const { return "{" + members_ + "}"; }

 private:
  Settings settings_;
  ConfigFindings& findings_;
  std::string members_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_SETTLED_OBJECT_H_
