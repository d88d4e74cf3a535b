// Builds the values of proto/abi/records.h.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "proto/abi/records.h"

namespace tensortap::wire {

template <typename Field>
std::string Raw(const Field& field) {
  return {reinterpret_cast<const char*>(&field), sizeof field};
}

inline std::string Counted(std::string_view text) {
  return Raw(static_cast<std::uint32_t>(text.size())).append(text);
}

inline std::string Null() { return Raw(ValueTag::kNull); }
inline std::string Integer(std::int64_t value) { return Raw(ValueTag::kInteger) + Raw(value); }
inline std::string Real(double value) { return Raw(ValueTag::kReal) + Raw(value); }
inline std::string Text(std::string_view text) { return Raw(ValueTag::kText) + Counted(text); }

inline std::string Typed(std::string_view type, const std::string& value) {
  return Raw(ValueTag::kTyped) + Counted(type) + value;
}

inline std::string List(std::initializer_list<std::string> items) {
  std::string out = Raw(ValueTag::kList);
  for (const std::string& item : items) out += item;
  return out + Raw(ValueTag::kEnd);
}

inline std::string Object(std::initializer_list<std::pair<std::string, std::string>> members) {
  std::string out = Raw(ValueTag::kObject);
  for (const auto& [key, value] : members) out += Text(key) + value;
  return out + Raw(ValueTag::kEnd);
}

inline std::string Arguments(std::initializer_list<std::string> items,
                             const std::string& keywords = Object({})) {
  return Raw(Section::kInputArgs) + List(items) + Raw(Section::kInputKwargs) + keywords;
}

inline std::string Input(std::initializer_list<std::string> items) {
  return Raw(Section::kInput) + List(items);
}

inline std::string Output(std::initializer_list<std::string> items) {
  return Raw(Section::kOutput) + List(items);
}

}  // namespace tensortap::wire
