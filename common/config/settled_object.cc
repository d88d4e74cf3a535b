#include "common/config/settled_object.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/config/values.h"

namespace tensortap {

std::optional<double> ToReal(const JsonValue& value) {
  double number = 0;
  if (absl::SimpleAtod(value.text, &number) && std::isfinite(number)) return number;
  return std::nullopt;
}

std::string JsonList(const std::vector<std::string>& json_items) {
  return absl::StrCat("[", absl::StrJoin(json_items, ", "), "]");
}

std::string JsonListOfTexts(const std::vector<std::string>& texts) {
  const auto quote = [](std::string* out, std::string_view text) { *out += QuoteJson(text); };
  return absl::StrCat("[", absl::StrJoin(texts, ", ", quote), "]");
}

bool SettledObject::Boolean(std::string_view key, bool usual) {
  const Setting setting = settings_[key];
  const bool value = setting.given() ? ReadBoolean(setting, findings_) : usual;
  Add(key, value ? "true" : "false");
  return value;
}

std::int64_t SettledObject::Count(std::string_view key, const CountRule& rule) {
  const Setting setting = settings_[key];
  std::optional<std::int64_t> count = setting.given() ? ToInteger(*setting.value) : rule.usual;
  if (!count || *count < rule.least || *count > rule.most) {
    const std::string complaint =
        absl::StrCat("but must be a whole number from ", rule.least,
                     rule.most == CountRule{}.most ? " up." : absl::StrCat(" to ", rule.most, "."));
    if (rule.only_warns) {
      findings_.Warn(setting, absl::StrCat(complaint, " It is taken as ", rule.usual, "."));
    } else {
      findings_.Refuse(setting, complaint);
    }
    count = rule.usual;
  }
  Add(key, absl::StrCat(*count));
  return *count;
}

std::string_view SettledObject::Choice(std::string_view key, Words choices) {
  const std::string_view choice = choices[ReadChoice(settings_[key], choices, findings_)];
  Add(key, QuoteJson(choice));
  return choice;
}

std::vector<std::string> SettledObject::Texts(std::string_view key) {
  std::vector<std::string> texts = ReadPatterns(settings_[key], findings_);
  Add(key, JsonListOfTexts(texts));
  return texts;
}

void SettledObject::Add(std::string_view key, std::string_view json) {
  absl::StrAppend(&members_, members_.empty() ? "" : ", ", QuoteJson(key), ": ", json);
}

}  // namespace tensortap
