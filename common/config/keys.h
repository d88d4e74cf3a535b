// Which keys a config has, and where each belongs.
#ifndef TENSORTAP_COMMON_CONFIG_KEYS_H_
#define TENSORTAP_COMMON_CONFIG_KEYS_H_

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/config/findings.h"
#include "common/formats/json/json_document.h"

namespace tensortap {

// Those of v1::Config::Task, in its order.
inline constexpr std::array<std::string_view, 8> kTaskNames = {
    "statistics", "tensor",         "structure",  "overflow_check",
    "flight",     "free_benchmark", "grad_probe", "monitor"};
// So many of them can be a config.json's task.
inline constexpr std::size_t kUsersTasks = 7;

// Those of v1::Config::Level, in its order.
inline constexpr std::array<std::string_view, 5> kLevelNames = {"L1", "L0", "mix", "debug", "L2"};

// Those of v1::Config::Statistic in its order, then the two that every level has.
inline constexpr std::array<std::string_view, 9> kSummaryNames = {
    "max",        "min", "mean", "l2norm", "nan count", "negative inf count", "positive inf count",
    "statistics", "md5"};

// The known keys of one object, by their proper spelling. Borrows from the objects added.
class Settings {
 public:
  // For the top level if `task` is empty, else for that task's object.
  explicit Settings(std::string_view task = "");
  // For any other object. Messages put `name`, unless it is empty, before each key.
  Settings(std::string_view name, std::vector<std::string_view> keys)
      : name_(name), keys_(std::move(keys)) {}

  // The same, with the members of `object` if it is given. It is refused if it is no object.
  static Settings Of(const Setting& object, std::vector<std::string_view> keys,
                     ConfigFindings& findings);

  // Takes the members of `object`, in place of earlier ones. Reports unknown, misplaced and
  // repeated keys.
  void Add(const JsonValue& object, const std::string& origin, ConfigFindings& findings);

  // Not `given()` if the key is absent or null.
  [[nodiscard]] Setting operator[](std::string_view key) const;

 private:
  std::string name_;
  std::vector<std::string_view> keys_;
  bool knows_other_homes_ = false;
  std::map<std::string, Setting, std::less<>> settings_;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_KEYS_H_
