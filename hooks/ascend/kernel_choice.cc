#include "hooks/ascend/kernel_choice.h"

#include <algorithm>
#include <string_view>

namespace tensortap::ascend {
namespace {

using Literals = std::vector<std::string>;

constexpr std::string_view kRegexOpening = "name-regex(";

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Returns texts that every match contains. Only literals, `.`, anchors and `*+?` are understood.
Literals LiteralsOfRegex(std::string_view regex) {
  if (Contains(regex, "|")) return {};
  Literals literals(1);
  for (const char each : regex) {
    std::string& last = literals.back();
    const bool is_ascii = static_cast<unsigned char>(each) < 0x80;
    if (is_ascii && !Contains("*?{+.^$([\\", {&each, 1})) {
      last += each;
      continue;
    }
    // The last character is dropped if a repeat may apply to it. That includes a repeat after a
    // group, since the group may only set flags.
    if (!Contains("+.^$[", {&each, 1}) && !last.empty()) last.pop_back();
    if (Contains("{([\\", {&each, 1})) break;
    literals.emplace_back();
  }
  std::erase(literals, "");
  return literals;
}

Literals LiteralsOf(std::string_view entry) {
  if (entry.starts_with(kRegexOpening) && entry.ends_with(')')) {
    entry.remove_suffix(1);
    return LiteralsOfRegex(entry.substr(kRegexOpening.size()));
  }
  // Any other entry may be part of a kernel's type, or spell its name as a file or record does.
  if (Contains(entry, "/") && !entry.starts_with("Kernel.")) return {std::string(entry)};
  return {};
}

}  // namespace

std::optional<std::vector<std::string>> ChooseKernels(std::span<const std::string> entries,
                                                      std::span<const char* const> names) {
  std::vector<Literals> alternatives;
  for (const std::string& entry : entries) {
    if (alternatives.emplace_back(LiteralsOf(entry)).empty()) return std::nullopt;
  }
  if (alternatives.empty() || names.empty()) return std::nullopt;

  std::vector<std::string> chosen;
  for (const std::string_view name : names) {
    const auto may_match = [name](const Literals& literals) {
      return std::ranges::all_of(literals, [name](auto& part) { return Contains(name, part); });
    };
    if (std::ranges::any_of(alternatives, may_match)) chosen.emplace_back(name);
  }
  return chosen;
}

}  // namespace tensortap::ascend
