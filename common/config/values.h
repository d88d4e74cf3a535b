// Reads one setting as a type. A bad value goes to `findings`, and the default comes back.
#ifndef TENSORTAP_COMMON_CONFIG_VALUES_H_
#define TENSORTAP_COMMON_CONFIG_VALUES_H_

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

namespace tensortap {

struct NumberRange {
  std::int64_t first;
  std::int64_t last;
};

// The items of a list, or a lone value as the only item. None for an empty string.
std::span<const JsonValue> ItemsOf(const Setting& setting);

// A whole number, quoted or not. Huge ones saturate.
std::optional<std::int64_t> ToInteger(const JsonValue& value);

// The index in `choices`; the first is the default. Advice names only the first `offered`.
std::size_t ReadChoice(const Setting& setting, Words choices, ConfigFindings& findings,
                       std::size_t offered = std::dynamic_extent);
std::vector<std::size_t> ReadChoices(const Setting& setting, Words choices,
                                     ConfigFindings& findings);

bool ReadBoolean(const Setting& setting, ConfigFindings& findings);

// Sorted, with overlapping and adjacent ranges merged. They fit a NumberSet.
std::vector<NumberRange> ReadRanges(const Setting& setting, std::int64_t largest,
                                    ConfigFindings& findings);

// Names or parts of names, which together must fit a PatternList.
std::vector<std::string> ReadPatterns(const Setting& setting, ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_VALUES_H_
