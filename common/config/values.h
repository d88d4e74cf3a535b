// Converts one setting to a typed value. Each Read function reports a bad value to `findings` and
// returns the default, so that the caller can go on and find the config's other faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/spelling.h"
#include "common/config/findings.h"
#include "common/formats/json/json_document.h"
#include "proto/abi/number_set.h"
#include "proto/config.pb.h"

namespace tensortap {

using NameList = google::protobuf::RepeatedPtrField<std::string>;
using ConfigRanges = google::protobuf::RepeatedPtrField<v1::Config::Range>;

struct CountRule {
  std::int64_t fallback;
  std::int64_t least;
  std::int64_t most = kLargestStep;
  bool only_warns = false;  // A bad value gets a warning instead of an error.
};

// Returns the items of a list. Any other value counts as a list of one item, except that an empty
// string and an absent setting have no items.
std::span<const JsonValue> ItemsOf(const Setting& setting);

// These accept a number with or without quotes. A huge integer saturates, and a real is finite.
std::optional<std::int64_t> ToInteger(const JsonValue& value);
std::optional<double> ToReal(const JsonValue& value);

bool ReadBoolean(const Setting& setting, ConfigFindings& findings, bool fallback = false);

// Protobuf's JSON printer puts a count above 2^53 in quotes, so Python reads counts with int().
std::int64_t ReadCount(const Setting& setting, const CountRule& rule, ConfigFindings& findings);

// These return indexes in `choices`. For ReadChoice, the first choice is the default.
std::size_t ReadChoice(const Setting& setting, Words choices, ConfigFindings& findings);
std::vector<std::size_t> ReadChoices(const Setting& setting, Words choices,
                                     ConfigFindings& findings);

// Returns the names of a Protobuf enum's values.
template <typename Enum>
std::vector<std::string_view> EnumNames() {
  const google::protobuf::EnumDescriptor& type = *google::protobuf::GetEnumDescriptor<Enum>();
  std::vector<std::string_view> names(type.value_count());
  for (int i = 0; i < type.value_count(); ++i) names[i] = type.value(i)->name();
  return names;
}

// Returns the value whose name is at `index` in EnumNames.
template <typename Enum>
Enum EnumAt(std::size_t index) {
  const google::protobuf::EnumDescriptor& type = *google::protobuf::GetEnumDescriptor<Enum>();
  return static_cast<Enum>(type.value(static_cast<int>(index))->number());
}

template <typename Enum>
Enum ReadEnum(const Setting& setting, ConfigFindings& findings) {
  return EnumAt<Enum>(ReadChoice(setting, EnumNames<Enum>(), findings));
}

// The ranges come back sorted, with overlapping and adjacent ones merged. They fit a NumberSet.
ConfigRanges ReadConfigRanges(const Setting& setting, std::int64_t largest,
                              ConfigFindings& findings);

// Returns an absolute path, or an empty string if the setting names no folder.
std::string ReadFolder(const Setting& setting, std::string_view fallback, ConfigFindings& findings);

// Reads names or parts of names. They must be printable UTF-8, and together fit a PatternList.
NameList ReadNames(const Setting& setting, ConfigFindings& findings);

}  // namespace tensortap
