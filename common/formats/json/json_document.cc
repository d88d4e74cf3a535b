#include "common/formats/json/json_document.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/user_text.h"
#include "common/formats/json/surrogates.h"
#include "rapidjson/error/en.h"
#include "rapidjson/reader.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;
constexpr std::size_t kMaxShownBytes = 160;

struct TextStream : rapidjson::MemoryStream {
  using MemoryStream::MemoryStream;
};

// RapidJSON calls this overload between tokens. It skips line comments too, because RapidJSON's own
// can't begin with # or end with a lone carriage return.
void SkipWhitespace(TextStream& stream) {
  std::string_view rest = absl::StripLeadingAsciiWhitespace({stream.src_, stream.end_});
  while (rest.starts_with('#') || rest.starts_with("//")) {
    rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size()));
    rest = absl::StripLeadingAsciiWhitespace(rest);
  }
  stream.src_ = stream.end_ - rest.size();
}

// Says what is wrong and how to mend it. `rest` is the text from the place of the error on.
std::string Explain(rapidjson::ParseErrorCode code, std::string_view rest) {
  switch (code) {
    case rapidjson::kParseErrorTermination:
      return absl::StrFormat(
          "Lists and objects nest deeper than the limit of %d. Remove the extra brackets.",
          kMaxJsonDepth);
    case rapidjson::kParseErrorStringEscapeInvalid:
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
      return R"(This backslash begins no valid escape. Write it as \\, or separate folders with /.)";
    case rapidjson::kParseErrorStringInvalidEncoding:
    case rapidjson::kParseErrorStringMissQuotationMark:
      return R"(A string must end with " on the same line, and can't hold a tab. Close the string.)";
    case rapidjson::kParseErrorNumberTooBig:
      return "This number is too large. Write a smaller one.";
    default:
      break;
  }
  if (rest.empty()) {
    return code == rapidjson::kParseErrorUnspecificSyntaxError
               ? "The text ends inside a comment. Close the comment with */."
               : "The text ends early. Close each [ and {.";
  }
  const auto next = static_cast<unsigned char>(rest.front());
  std::string_view remedy = "Look for a missing or extra comma, quote or bracket near that place.";
  if (!absl::ascii_isascii(next)) {
    remedy = "Use plain ASCII quotes, commas, colons and spaces.";
  } else if (next == '\'') {
    remedy = "Put strings in double quotes.";
  } else if (absl::ascii_isalpha(next)) {
    remedy = "Put keys and words in double quotes, and write true, false and null in lower case.";
  } else if (next == '-' || absl::ascii_isdigit(next)) {
    remedy = R"(Put a comma before this number, or quote a range, as in "1-3".)";
  }
  return absl::StrCat(rapidjson::GetParseError_En(code), " ", remedy);
}

absl::Status SyntaxError(std::string_view text, const rapidjson::ParseResult& error) {
  const std::string before =
      absl::StrReplaceAll(text.substr(0, error.Offset()), {{"\r\n", "\n"}, {"\r", "\n"}});
  const std::string_view line = std::string_view(before).substr(before.rfind('\n') + 1);
  return absl::InvalidArgumentError(absl::StrFormat(
      "line %d, column %d: %s", std::ranges::count(before, '\n') + 1, CountCharacters(line) + 1,
      Explain(error.Code(), text.substr(error.Offset()))));
}

// Receives RapidJSON's events, and builds a JsonValue from them.
class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
 public:
  JsonValue TakeDocument() { return std::move(open_.front().items.front()); }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RapidJSON calls these statically.
  bool Null() { return Add(Kind::kNull, "null"); }
  bool Bool(bool value) { return Add(Kind::kBoolean, value ? "true" : "false"); }
  bool RawNumber(const char* text, unsigned size, bool /*copy*/) {
    return Add(Kind::kNumber, {text, size});
  }
  bool String(const char* text, unsigned size, bool /*copy*/) {
    return Add(Kind::kString, {text, size});
  }
  bool Key(const char* text, unsigned size, bool /*copy*/) {
    key_.assign(text, size);
    return true;
  }
  bool StartObject() { return Open(Kind::kObject); }
  bool EndObject(unsigned /*size*/) { return Close(); }
  bool StartArray() { return Open(Kind::kList); }
  bool EndArray(unsigned /*size*/) { return Close(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  JsonValue Next(Kind kind, std::string text) {
    return {.kind = kind, .key = std::exchange(key_, {}), .text = std::move(text), .items = {}};
  }

  bool Add(Kind kind, std::string text) {
    open_.back().items.push_back(Next(kind, std::move(text)));
    return true;
  }

  bool Open(Kind kind) {
    if (open_.size() > kMaxJsonDepth) return false;
    open_.push_back(Next(kind, ""));
    return true;
  }

  bool Close() {
    JsonValue closed = std::move(open_.back());
    open_.pop_back();
    open_.back().items.push_back(std::move(closed));
    return true;
  }

  // These are the lists and objects that have not ended yet. The first one receives the document.
  std::vector<JsonValue> open_{1};
  std::string key_;
};

void AppendShown(const JsonValue& value, std::string& shown) {
  if (value.kind != Kind::kList && value.kind != Kind::kObject) {
    const std::string text = Abbreviated(value.text, kMaxShownBytes);
    shown += value.kind == Kind::kString ? QuoteJson(text) : text;
    return;
  }
  const bool is_object = value.kind == Kind::kObject;
  shown += is_object ? '{' : '[';
  for (const JsonValue& item : value.items) {
    if (shown.size() > kMaxShownBytes) break;
    if (&item != &value.items.front()) shown += ", ";
    if (is_object) shown += QuoteJson(item.key) + ": ";
    AppendShown(item, shown);
  }
  shown += is_object ? '}' : ']';
}

}  // namespace

std::string JsonValue::Show() const {
  std::string shown;
  AppendShown(*this, shown);
  return Abbreviated(shown, kMaxShownBytes);
}

bool JsonValue::HasSameContent(const JsonValue& other) const {
  return kind == other.kind && text == other.text &&
         std::ranges::equal(items, other.items, [](const JsonValue& a, const JsonValue& b) {
           return a.key == b.key && a.HasSameContent(b);
         });
}

absl::StatusOr<JsonValue> ParseJson(std::string_view text) {
  constexpr unsigned kFlags = rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  std::string json;
  AppendWithoutLoneSurrogates(text, StrayBytes::kRestore, /*more_follows=*/false, json);
  TextStream stream(json.data(), json.size());
  TreeBuilder builder;
  rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  if (!result.IsError() && stream.Tell() != json.size()) {  // RapidJSON has stopped at a NUL.
    result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
  }
  if (result.IsError()) return SyntaxError(json, result);
  return builder.TakeDocument();
}

std::string QuoteJson(std::string_view text) {
  const std::string shown =
      EscapeControls(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}));
  // JSON has no \xNN, so each one that EscapeControls wrote becomes \u00NN or \udcNN.
  std::string quoted = "\"";
  for (std::size_t i = 0; i < shown.size(); ++i) {
    quoted += shown[i];
    if (shown[i] != '\\') continue;
    if (shown[++i] == 'x') {
      quoted += shown[i + 1] < '8' ? "u00" : "udc";
    } else {
      quoted += shown[i];
    }
  }
  return quoted + '"';
}

}  // namespace tensortap
