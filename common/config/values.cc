#include "common/config/values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/user_path.h"
#include "common/base/user_text.h"
#include "proto/abi/gate.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;
// Integers saturate at this value. It is above kLargestStep, so it is never taken for a step.
constexpr double kHuge = 5e18;

struct NumberRange {
  std::int64_t first;
  std::int64_t last;
};

// Replaces the Unicode dashes and spaces of word processors with ASCII ones.
std::string PlainNumberText(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"\u2013", "-"}, {"\u2014", "-"}, {"\u2212", "-"}, {"\u00a0", " "}, {"\u3000", " "}});
}

// `number` is `text` as a double. A double rounds integers above 2^53, so `text` is parsed again.
std::int64_t ExactOrSaturated(std::string_view text, double number) {
  std::int64_t exact = 0;
  if (std::abs(number) < kHuge && absl::SimpleAtoi(text, &exact)) return exact;
  return static_cast<std::int64_t>(std::clamp(number, -kHuge, kHuge));
}

// Accepts only a sign and digits, because "1.000" and "1,000" mean different numbers by country.
std::optional<std::int64_t> ParseDigits(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const std::string_view digits =
      text.substr(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
  double number = 0;
  if (digits.find_first_not_of("0123456789") != std::string_view::npos ||
      !absl::SimpleAtod(text, &number)) {
    return std::nullopt;
  }
  return ExactOrSaturated(text, number);
}

std::optional<NumberRange> ToRange(const JsonValue& item) {
  if (const std::optional<std::int64_t> number = ToInteger(item)) return {{*number, *number}};
  if (item.kind != Kind::kString) return std::nullopt;
  const std::string text = PlainNumberText(item.text);
  const std::size_t dash = text.find('-', 1);
  if (dash == std::string::npos) return std::nullopt;
  const std::optional<std::int64_t> first = ParseDigits(text.substr(0, dash));
  const std::optional<std::int64_t> last = ParseDigits(text.substr(dash + 1));
  if (!first || !last) return std::nullopt;
  return {{*first, *last}};
}

ConfigRanges Merged(std::vector<NumberRange> ranges) {
  std::ranges::sort(ranges, {}, &NumberRange::first);
  ConfigRanges merged;
  for (const NumberRange& range : ranges) {
    if (merged.empty() || range.first > merged.rbegin()->last() + 1) {
      merged.Add()->set_first(range.first);
    }
    merged.rbegin()->set_last(std::max(merged.rbegin()->last(), range.last));
  }
  return merged;
}

bool FitInNumberSet(const ConfigRanges& ranges) {
  if (std::cmp_less_equal(ranges.size(), NumberSet::kMaxRuns)) return true;
  const auto set = std::make_unique<NumberSet>();
  return std::ranges::all_of(
      ranges, [&](const auto& range) { return set->Append(range.first(), range.last()); });
}

std::optional<std::size_t> ToChoice(const Setting& setting, const JsonValue& item, Words choices,
                                    ConfigFindings& findings) {
  if (item.kind == Kind::kString) {
    if (const std::optional<std::size_t> index = FindWord(item.text, choices)) return index;
  }
  std::string complaint = absl::StrCat("but must be one of ", absl::StrJoin(choices, ", "), ".");
  if (const std::optional<std::string_view> nearest = NearestWord(item.text, choices)) {
    absl::StrAppend(&complaint, " Did you mean \"", *nearest, "\"?");
  }
  findings.Refuse(setting, item, complaint);
  return std::nullopt;
}

}  // namespace

std::span<const JsonValue> ItemsOf(const Setting& setting) {
  if (!setting.given()) return {};
  const JsonValue& value = *setting.value;
  if (value.kind == Kind::kList) return value.items;
  if (value.kind == Kind::kString && value.text.empty()) return {};
  return {&value, 1};
}

std::optional<std::int64_t> ToInteger(const JsonValue& value) {
  if (value.kind == Kind::kString) return ParseDigits(PlainNumberText(value.text));
  double number = 0;
  if (value.kind != Kind::kNumber || !absl::SimpleAtod(value.text, &number) ||
      number != std::floor(number)) {
    return std::nullopt;
  }
  return ExactOrSaturated(value.text, number);
}

std::optional<double> ToReal(const JsonValue& value) {
  double number = 0;
  if (absl::SimpleAtod(value.text, &number) && std::isfinite(number)) return number;
  return std::nullopt;
}

std::size_t ReadChoice(const Setting& setting, Words choices, ConfigFindings& findings) {
  const std::span<const JsonValue> items = ItemsOf(setting);
  if (items.empty()) return 0;
  const JsonValue& item = items.size() == 1 ? items.front() : *setting.value;
  return ToChoice(setting, item, choices, findings).value_or(0);
}

std::vector<std::size_t> ReadChoices(const Setting& setting, Words choices,
                                     ConfigFindings& findings) {
  std::vector<std::size_t> chosen;
  for (const JsonValue& item : ItemsOf(setting)) {
    const std::optional<std::size_t> index = ToChoice(setting, item, choices, findings);
    if (!index) break;
    chosen.push_back(*index);
  }
  return chosen;
}

std::int64_t ReadCount(const Setting& setting, const CountRule& rule, ConfigFindings& findings) {
  if (!setting.given()) return rule.fallback;
  const std::optional<std::int64_t> count = ToInteger(*setting.value);
  if (count && *count >= rule.least && *count <= rule.most) return *count;
  const std::string complaint =
      absl::StrCat("but must be a whole number from ", rule.least,
                   rule.most == kLargestStep ? " up." : absl::StrCat(" to ", rule.most, "."));
  if (rule.only_warns) {
    findings.Warn(setting, absl::StrCat(complaint, " It is taken as ", rule.fallback, "."));
  } else {
    findings.Refuse(setting, complaint);
  }
  return rule.fallback;
}

bool ReadBoolean(const Setting& setting, ConfigFindings& findings, bool fallback) {
  if (!setting.given()) return fallback;
  constexpr std::array<std::string_view, 6> kSpellings = {"false", "true", "0", "1", "no", "yes"};
  const std::string_view text = absl::StripAsciiWhitespace(setting.value->text);
  for (std::size_t i = 0; i < kSpellings.size(); ++i) {
    if (absl::EqualsIgnoreCase(text, kSpellings[i])) return i % 2 == 1;
  }
  findings.Refuse(setting, "but must be true or false.");
  return fallback;
}

ConfigRanges ReadConfigRanges(const Setting& setting, std::int64_t largest,
                              ConfigFindings& findings) {
  std::vector<NumberRange> ranges;
  for (const JsonValue& item : ItemsOf(setting)) {
    const std::optional<NumberRange> range = ToRange(item);
    if (!range) {
      findings.Refuse(setting, item,
                      "which is neither a whole number nor a range. Write a list such as "
                      "[0, 2, \"5-7\"], or [] for all.");
    } else if (std::min(range->first, range->last) < 0 ||
               std::max(range->first, range->last) > largest) {
      findings.Refuse(
          setting, item,
          absl::StrFormat("which is out of range. Use numbers from 0 to %d, or [] for all.",
                          largest));
    } else if (range->first > range->last) {
      findings.Refuse(
          setting, item,
          absl::StrFormat("which runs backwards. Write \"%d-%d\".", range->last, range->first));
    } else {
      ranges.push_back(*range);
    }
  }
  ConfigRanges merged = Merged(std::move(ranges));
  if (FitInNumberSet(merged)) return merged;
  findings.Refuse(setting, absl::StrFormat("which has more than %d separate ranges. Use fewer and "
                                           "wider ones. Evenly spaced numbers count as one range.",
                                           NumberSet::kMaxRuns));
  return {};
}

std::string ReadFolder(const Setting& setting, std::string_view fallback,
                       ConfigFindings& findings) {
  if (setting.given() &&
      (setting.value->kind != Kind::kString || absl::StrContains(setting.value->text, '\0'))) {
    findings.Refuse(setting, "but must be the path of a folder.");
    return "";
  }
  const std::string_view text = setting.given() ? setting.value->text : fallback;
  const absl::StatusOr<std::string> path = text.empty() ? "" : ResolveUserPath(text);
  if (!path.ok() && setting.given()) {
    findings.Refuse(setting, absl::StrCat("but ", path.status().message()));
  }
  return path.value_or("");
}

NameList ReadNames(const Setting& setting, ConfigFindings& findings) {
  NameList names;
  std::size_t bytes = 0;
  for (const JsonValue& item : ItemsOf(setting)) {
    if (item.kind != Kind::kString || absl::StrContains(item.text, '\0')) {
      findings.Refuse(setting, item,
                      "which is not a name. Write a list of strings, with no NUL in them.");
      return {};
    }
    std::string name(absl::StripAsciiWhitespace(item.text));
    if (EscapeControls(name) != name) {
      findings.Refuse(setting, item,
                      "which holds a control character or a stray byte that is not UTF-8. Remove "
                      "that character.");
      return {};
    }
    bytes += name.size() + 1;
    names.Add(std::move(name));
  }
  if (bytes > kMaxPatternBytes) {
    findings.Refuse(setting, absl::StrFormat("which takes %d bytes, but the limit is %d. Use fewer "
                                             "or shorter entries.",
                                             bytes, kMaxPatternBytes));
    return {};
  }
  return names;
}

}  // namespace tensortap
