// Formats what a command prints under --json.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tensortap {

using Json = nlohmann::ordered_json;

// Returns ASCII text, on one line unless `indent` is given. Paths and names may hold bytes that are
// not UTF-8, and each of those becomes U+FFFD.
inline std::string FormatJson(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace tensortap
