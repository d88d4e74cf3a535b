// Knows which keys a config has and which object each belongs in, and reports any other key.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/config/findings.h"
#include "common/formats/json/json_document.h"
#include "proto/config.pb.h"

namespace tensortap {

// These are the words that summary_mode takes at level L2. The name of each v1::Config::Statistic
// is at the index of its number. The last two words are also valid at the other levels.
inline constexpr std::array<std::string_view, 9> kSummaryNames = {
    "max",        "min", "mean", "l2norm", "nan count", "negative inf count", "positive inf count",
    "statistics", "md5"};
static_assert(kSummaryNames.size() == v1::Config::Statistic_ARRAYSIZE + 2);

// The name of each v1::Config::RiskLevel is at the index of its number.
inline constexpr std::array<std::string_view, 3> kRiskLevelNames = {"ALL", "FOCUS", "CORE"};
static_assert(kRiskLevelNames.size() == v1::Config::RiskLevel_ARRAYSIZE);

// Returns whether a v1::Config::Statistic counts non-finite elements.
constexpr bool IsCount(int statistic) {
  return statistic == v1::Config::STATISTIC_NAN_COUNT ||
         statistic == v1::Config::STATISTIC_NEGATIVE_INF_COUNT ||
         statistic == v1::Config::STATISTIC_POSITIVE_INF_COUNT;
}

// The settings of one JSON object, looked up by the proper spelling of their keys. It points into
// the JSON values that were added, which must outlive it.
class Settings {
 public:
  // Takes the keys of that task's object, or the top-level keys if `task` is empty.
  explicit Settings(std::string_view task = "");
  // Takes the keys of any other object. Messages show a key as "name.key" unless `name` is empty.
  Settings(std::string_view name, std::vector<std::string_view> keys)
      : name_(name), keys_(std::move(keys)) {}

  // Reads `object`, which may be absent. A value that is not a JSON object is refused.
  static Settings Of(const Setting& object, std::vector<std::string_view> keys,
                     ConfigFindings& findings);

  // Adds the members of `object`, which replace earlier ones with the same keys. Reports unknown,
  // misplaced and repeated keys.
  void Add(const JsonValue& object, const std::string& origin, ConfigFindings& findings);

  // The result is not `given()` if the key is absent or null.
  [[nodiscard]] Setting operator[](std::string_view key) const;

 private:
  std::string name_;
  std::vector<std::string_view> keys_;
  bool suggests_other_objects_ = false;  // Advice may name another object that has the key.
  std::map<std::string, Setting, std::less<>> settings_;
};

}  // namespace tensortap
