// Parses a small JSON document, such as a config or a manifest, with RapidJSON. The text may have
// comments and trailing commas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr std::size_t kMaxJsonDepth = 32;

// An object keeps its repeated keys and a number keeps its spelling, so that messages can show
// them.
struct JsonValue {
  enum class Kind : std::uint8_t { kNull, kBoolean, kNumber, kString, kList, kObject };

  Kind kind = Kind::kNull;
  std::string key;               // This is empty unless the value is a member of an object.
  std::string text;              // This is a string's content, or another scalar's spelling.
  std::vector<JsonValue> items;  // These are a list's items or an object's members.

  // Returns the value as printable JSON, cut to a length that suits a message.
  [[nodiscard]] std::string Show() const;

  [[nodiscard]] bool HasSameContent(const JsonValue& other) const;
};

// The encoding of `text` is not checked; text_file.h does that for files that users wrote.
// InvalidArgument: the message gives the line, the column and a remedy.
absl::StatusOr<JsonValue> ParseJson(std::string_view text);

// Returns `text` as a printable JSON string. A byte that is not UTF-8 is written as \udcNN, as
// Python writes it in a path, and ParseJson restores that byte.
std::string QuoteJson(std::string_view text);

}  // namespace tensortap
