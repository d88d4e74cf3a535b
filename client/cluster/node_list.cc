#include "client/cluster/node_list.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text_file.h"
#include "common/base/user_text.h"

namespace tensortap {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxPatternBytes = 4096;
// This limits the names that brackets expand to. DNS allows 253 bytes, and a port may follow.
constexpr std::size_t kMaxNameBytes = 260;
constexpr std::size_t kMaxShownBytes = 80;

absl::Status Malformed(std::string_view pattern) {
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", Abbreviated(pattern, kMaxShownBytes),
      "\" is not a host list. Write rising numbers in brackets, as in gpu[01-16,20]."));
}

absl::Status TooMany() {
  return absl::InvalidArgumentError(
      absl::StrCat("The list names more than the limit of ", kMaxNodes, " nodes. Split it."));
}

absl::Status TooLong(std::string_view pattern) {
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", Abbreviated(pattern, kMaxShownBytes), "\" gives names longer than the limit of ",
      kMaxNameBytes, " bytes. Put commas between the hosts."));
}

// Splits at the commas and spaces that are outside brackets.
std::vector<std::string_view> SplitPatterns(std::string_view list) {
  std::vector<std::string_view> patterns;
  bool in_brackets = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= list.size(); ++at) {
    const bool is_end = at == list.size();
    if (!is_end && (list[at] == '[' || list[at] == ']')) in_brackets = list[at] == '[';
    if (is_end || (!in_brackets && (list[at] == ',' || absl::ascii_isspace(list[at])))) {
      if (at > start) patterns.push_back(list.substr(start, at - start));
      start = at + 1;
    }
  }
  return patterns;
}

bool ReadNumber(std::string_view text, std::uint32_t& number) {
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &number);
}

// Expands the text between one pair of brackets. Each range is padded to the width of its first
// number.
absl::StatusOr<Names> ExpandRanges(std::string_view ranges, std::string_view pattern) {
  // This is IPv6.
  if (absl::StrContains(ranges, ':')) return Names{absl::StrCat("[", ranges, "]")};
  Names numbers;
  for (const std::string_view range : absl::StrSplit(ranges, ',')) {
    const std::size_t dash = range.find('-');
    const std::string_view from = absl::StripAsciiWhitespace(range.substr(0, dash));
    const std::string_view to = absl::StripAsciiWhitespace(range.substr(dash + 1));
    std::uint32_t first = 0;
    std::uint32_t last = 0;
    if (!ReadNumber(from, first) || !ReadNumber(to, last) || last < first)
      return Malformed(pattern);
    if (from.size() > kMaxNameBytes) return TooLong(pattern);
    if (numbers.size() + (last - first) >= kMaxNodes) return TooMany();
    for (std::uint64_t number = first; number <= last; ++number) {
      numbers.push_back(absl::StrFormat("%0*d", from.size(), number));
    }
  }
  return numbers;
}

absl::StatusOr<Names> ExpandPattern(std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes) return Malformed(pattern);
  Names names = {""};
  // This text follows in every name. Gathering it saves copying each name for each part.
  std::string common;
  std::size_t longest = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    const std::size_t open = rest.find('[');
    const std::size_t close = rest.find(']');
    if (close < open || (open != std::string_view::npos && close == std::string_view::npos)) {
      return Malformed(pattern);
    }
    absl::StatusOr<Names> endings = Names{""};
    if (open != std::string_view::npos) {
      endings = ExpandRanges(rest.substr(open + 1, close - open - 1), pattern);
    }
    if (!endings.ok()) return endings;
    if (names.size() * endings->size() > kMaxNodes) return TooMany();
    longest +=
        rest.substr(0, open).size() + std::ranges::max(*endings, {}, &std::string::size).size();
    if (longest > kMaxNameBytes && names.size() * endings->size() > 1) return TooLong(pattern);
    common += rest.substr(0, open);
    rest = close == std::string_view::npos ? "" : rest.substr(close + 1);
    if (endings->size() == 1 && !rest.empty()) {
      common += endings->front();
      continue;
    }
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& ending : *endings)
        longer.push_back(absl::StrCat(name, common, ending));
    }
    names = std::move(longer);
    common.clear();
  }
  return names;
}

// Leaves out comments, and settings such as "slots=8".
absl::StatusOr<std::string> ReadHostFile(std::string_view path) {
  const absl::StatusOr<std::string> text = ReadUserText("The host file", path, kMaxFileBytes);
  if (!text.ok()) return text.status();
  std::string list;
  for (const std::string_view line : absl::StrSplit(*text, absl::ByAnyChar("\r\n"))) {
    for (const std::string_view word : SplitPatterns(line.substr(0, line.find('#')))) {
      if (!absl::StrContains(word, '=')) absl::StrAppend(&list, word, " ");
    }
  }
  return list;
}

}  // namespace

absl::StatusOr<Names> ExpandHostList(std::string_view list) {
  Names all;
  absl::flat_hash_set<std::string> seen;
  std::size_t expanded = 0;
  for (const std::string_view pattern : SplitPatterns(list)) {
    absl::StatusOr<Names> names = ExpandPattern(pattern);
    if (!names.ok()) return names;
    expanded += names->size();
    for (std::string& name : *names) {
      if (seen.insert(name).second) all.push_back(std::move(name));
    }
    // A host file may name each node once for each of its slots.
    if (all.size() > kMaxNodes || expanded > 64 * kMaxNodes) return TooMany();
  }
  return all;
}

absl::StatusOr<std::vector<Node>> ParseNodes(std::string_view list) {
  const absl::StatusOr<std::string> text =
      list.starts_with('@') ? ReadHostFile(list.substr(1)) : std::string(list);
  if (!text.ok()) return text.status();
  const absl::StatusOr<Names> names = ExpandHostList(*text);
  if (!names.ok()) return names.status();
  std::vector<Node> nodes;
  for (std::string_view name : *names) {
    if (absl::ConsumePrefix(&name, "unix:") || name.starts_with('/') || name.starts_with("./")) {
      nodes.push_back({.name = std::string(name), .address = std::nullopt});
      continue;
    }
    const absl::StatusOr<Address> address = Address::Parse(name, kDefaultRpcPort);
    if (!address.ok()) return address.status();
    nodes.push_back({.name = std::string(name), .address = *address});
  }
  if (nodes.empty()) {
    return absl::InvalidArgumentError("The list names no node. Write one such as gpu[01-16].");
  }
  return nodes;
}

}  // namespace tensortap
