#include "common/formats/json/json_document.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/user_text.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;
constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::size_t kMaxShownBytes = 160;

// Turns lenient JSON into strict JSON of the same length, so that positions stay true.
class StrictText {
 public:
  explicit StrictText(std::string_view lenient) : text_(lenient) {
    while (at_ < text_.size()) Advance();
  }

  [[nodiscard]] const std::string& text() const { return text_; }

  // Python writes a path's stray byte 0xNN as the lone surrogate \udcNN, which the parser refuses.
  // It passes through as the private character U+F7NN, and becomes the byte here.
  [[nodiscard]] std::string RestoreBytes(std::string parsed) const {
    if (!has_stray_bytes_) return parsed;
    for (std::size_t i = 0; i + 2 < parsed.size(); ++i) {
      if (parsed[i] != '\xef' || (parsed[i + 1] != '\x9e' && parsed[i + 1] != '\x9f')) continue;
      const char byte = static_cast<char>(parsed[i + 2] | (parsed[i + 1] == '\x9f' ? 0x40 : 0));
      parsed.replace(i, 3, 1, byte);
    }
    return parsed;
  }

 private:
  [[nodiscard]] std::string_view Rest() const { return std::string_view(text_).substr(at_); }

  void Advance() {
    const std::string_view rest = Rest();
    if (const std::size_t length = IgnoredPrefix(rest); length > 0) {
      text_.replace(at_, length, length, ' ');
      at_ += length;
      return;
    }
    const char token = rest.front();
    if ((token == ']' || token == '}') && comma_ != kNowhere) text_[comma_] = ' ';
    const bool follows_value = std::string_view("[{,:").find(previous_) == kNowhere;
    comma_ = token == ',' && follows_value ? at_ : kNowhere;
    previous_ = token;
    // The parser would take a NUL for the end, and miss what follows.
    if (token == '\0') text_[at_] = '\x01';
    ++at_;
    if (token == '"') SkipString();
  }

  // The length of the comment or space with which `rest` begins.
  static std::size_t IgnoredPrefix(std::string_view rest) {
    if (rest.starts_with("//") || rest.starts_with('#')) {
      return std::min(rest.find_first_of("\r\n"), rest.size());
    }
    if (rest.starts_with("/*")) {
      const std::size_t end = rest.find("*/", 2);
      return end == kNowhere ? 0 : end + 2;
    }
    // Web pages, input methods and DOS leave the last four.
    for (const std::string_view space :
         {" ", "\t", "\r", "\n", "\u00a0", "\u3000", "\u200b", "\x1a"}) {
      if (rest.starts_with(space)) return space.size();
    }
    return 0;
  }

  void SkipString() {
    while (at_ < text_.size() && text_[at_] != '"') {
      const std::string_view rest = Rest();
      if (IsHighSurrogate(rest)) {
        at_ += 8;  // Into the second half of the pair.
      } else if (absl::StartsWithIgnoreCase(rest, "\\udc") && rest.size() > 4 && rest[4] >= '8') {
        text_.replace(at_ + 2, 2, "f7");
        has_stray_bytes_ = true;
      } else {
        at_ += rest.front() == '\\' ? 2 : 1;
      }
    }
    ++at_;
  }

  static bool IsHighSurrogate(std::string_view rest) {
    return absl::StartsWithIgnoreCase(rest, "\\ud") && rest.size() > 8 &&
           std::string_view("89abAB").find(rest[3]) != kNowhere;
  }

  std::string text_;
  std::size_t at_ = 0;
  std::size_t comma_ = kNowhere;  // Of the last token, if it is a comma after a value.
  char previous_ = ',';
  bool has_stray_bytes_ = false;
};

std::string_view Remedy(std::string_view complaint, std::string_view rest) {
  if (absl::StrContains(complaint, "UTF-8")) return "Save the file as UTF-8.";
  if (absl::StrContains(complaint, "backslash") || absl::StrContains(complaint, "'\\u'")) {
    return "Write a backslash as \\\\, and separate folders with /.";
  }
  if (absl::StrContains(complaint, "invalid string"))
    return "Close the string with \" on its line.";
  if (rest.empty()) return "The text ends early: close each [ and {.";
  if (rest.starts_with("/*")) return "Close the comment with */.";
  if (absl::StrContains(complaint, "unexpected number literal")) {
    return "Put a comma before this number, or quote a range, as in \"1-3\".";
  }
  if (rest.starts_with('\'')) return "Put strings in double quotes.";
  if (!absl::ascii_isascii(static_cast<unsigned char>(rest.front()))) {
    return "Use plain ASCII quotes, commas and colons.";
  }
  if (absl::StrContains(complaint, "invalid literal")) {
    return "Put keys and words in double quotes, and write true, false and null in lower case.";
  }
  return "Look for a missing or extra comma, quote or bracket at or just before that place.";
}

absl::Status SyntaxError(std::string_view text, std::size_t offset, std::string_view complaint) {
  const std::string before =
      absl::StrReplaceAll(text.substr(0, offset), {{"\r\n", "\n"}, {"\r", "\n"}});
  const std::string_view line_start = std::string_view(before).substr(before.rfind('\n') + 1);
  const std::string_view remedy = Remedy(complaint, text.substr(offset));
  // The parser's own position counts bytes, and its excerpt shows the rewritten text.
  if (const std::size_t start = complaint.find(" - "); start != kNowhere) {
    complaint.remove_prefix(start + 3);
  } else if (const std::size_t tag_end = complaint.find("] "); tag_end != kNowhere) {
    complaint.remove_prefix(tag_end + 2);
  }
  complaint = complaint.substr(0, complaint.find("; last read"));
  return absl::InvalidArgumentError(
      absl::StrFormat("line %d, column %d: %s. %s", std::ranges::count(before, '\n') + 1,
                      CountCharacters(line_start) + 1,
                      EscapeControls(Abbreviated(complaint, kMaxShownBytes)), remedy));
}

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(std::string_view text) : original_(text), strict_(text) {}

  absl::StatusOr<JsonValue> Build() && {
    if (!nlohmann::json::sax_parse(strict_.text(), this)) return error_;
    return std::move(open_.front().items.front());
  }

  bool null() override { return Add(Kind::kNull, "null"); }
  bool boolean(bool value) override { return Add(Kind::kBoolean, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) override {
    return Add(Kind::kNumber, absl::StrCat(value));
  }
  bool number_unsigned(std::uint64_t value) override {
    return Add(Kind::kNumber, absl::StrCat(value));
  }
  bool number_float(double /*value*/, const std::string& spelling) override {
    return Add(Kind::kNumber, spelling);
  }
  bool string(std::string& value) override {
    return Add(Kind::kString, strict_.RestoreBytes(value));
  }
  bool binary(binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override {
    key_ = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return Open(Kind::kObject); }
  bool end_object() override { return Close(); }
  bool start_array(std::size_t /*size*/) override { return Open(Kind::kList); }
  bool end_array() override { return Close(); }

  bool parse_error(std::size_t bytes_read, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::size_t offset = std::min(std::max<std::size_t>(bytes_read, 1) - 1, original_.size());
    error_ = SyntaxError(original_, offset, error.what());
    return false;
  }

 private:
  JsonValue Next(Kind kind, std::string text) {
    return {.kind = kind, .key = std::exchange(key_, {}), .text = std::move(text), .items = {}};
  }

  bool Add(Kind kind, std::string text) {
    open_.back().items.push_back(Next(kind, std::move(text)));
    return true;
  }

  bool Open(Kind kind) {
    if (open_.size() > kMaxJsonDepth) {
      error_ = absl::InvalidArgumentError(absl::StrFormat(
          "lists and objects nest deeper than the limit of %d. Remove the extra brackets.",
          kMaxJsonDepth));
      return false;
    }
    open_.push_back(Next(kind, ""));
    return true;
  }

  bool Close() {
    JsonValue closed = std::move(open_.back());
    open_.pop_back();
    open_.back().items.push_back(std::move(closed));
    return true;
  }

  std::string_view original_;
  StrictText strict_;
  std::vector<JsonValue> open_{1};  // The first holds the document.
  std::string key_;
  absl::Status error_ = absl::InvalidArgumentError("it is not JSON.");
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

absl::StatusOr<JsonValue> ParseJson(std::string_view text) { return TreeBuilder(text).Build(); }

std::string QuoteJson(std::string_view text) {
  const std::string shown =
      EscapeControls(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}));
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
