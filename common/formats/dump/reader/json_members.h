// Reads a JSON object of any size one member at a time, with the NaN and Infinity that Python
// writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "rapidjson/document.h"

namespace tensortap::analysis {

using Json = rapidjson::Value;
// An OnBytes is called with the size of each chunk that is read, possibly from several threads.
using OnBytes = std::function<void(std::uint64_t)>;
// The arguments of a MemberVisitor are valid only during the call.
using MemberVisitor = absl::FunctionRef<void(std::string_view key, const Json& value)>;

inline constexpr int kMaxNesting = 128;

// The members of the object under `streamed_key` go to `visit_inner`, after `visit` has been given
// that key with an empty object. An error names the file.
absl::Status ForEachMember(const std::string& path, const OnBytes& on_bytes, MemberVisitor visit,
                           std::string_view streamed_key, MemberVisitor visit_inner);
absl::Status ForEachMember(const std::string& path, const OnBytes& on_bytes, MemberVisitor visit);

// Returns the text of a string, and an empty view for any other value.
inline std::string_view TextOf(const Json& json) {
  return json.IsString() ? std::string_view(json.GetString(), json.GetStringLength())
                         : std::string_view();
}

// Returns a JSON null if `json` is not an object or has no such member. Inlining turns the
// comparison with a literal key into a few instructions.
[[gnu::always_inline]] inline const Json& MemberOf(const Json& json, std::string_view key) {
  static const Json kNull;
  if (!json.IsObject()) return kNull;
  for (const auto& member : json.GetObject()) {
    if (TextOf(member.name) == key) return member.value;
  }
  return kNull;
}

std::string Serialised(const Json& json);

}  // namespace tensortap::analysis
