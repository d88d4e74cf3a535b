// JSON as people write it: with comments and trailing commas.
#ifndef TENSORTAP_COMMON_FORMATS_JSON_JSON_DOCUMENT_H_
#define TENSORTAP_COMMON_FORMATS_JSON_JSON_DOCUMENT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr std::size_t kMaxJsonDepth = 32;

// Keeps repeated keys, and the order of keys, so that a reader can report on them.
struct JsonValue {
  enum class Kind : std::uint8_t { kNull, kBoolean, kNumber, kString, kList, kObject };

  Kind kind = Kind::kNull;
  std::string key;               // If it is a member of an object.
  std::string text;              // A string's content, or another scalar's spelling.
  std::vector<JsonValue> items;  // Of a list or an object.

  // Compact, printable and cut to a length that suits a message.
  [[nodiscard]] std::string Show() const;

  [[nodiscard]] bool HasSameContent(const JsonValue& other) const;
};

// InvalidArgument: the message gives the line, the column and a remedy.
absl::StatusOr<JsonValue> ParseJson(std::string_view text);

// `text` as a printable JSON string. Bytes that aren't UTF-8 are written as Python writes them in
// a path, and ParseJson restores them.
std::string QuoteJson(std::string_view text);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_JSON_JSON_DOCUMENT_H_
