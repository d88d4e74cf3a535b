#include "common/formats/dump/reader/call_name.h"

#include <charconv>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace tensortap::analysis {
namespace {

// Removes and returns a trailing number. It accepts only the spelling that FormatCallName writes,
// so that two different names never parse as the same one.
std::optional<std::uint32_t> TakeNumber(std::string_view& name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const std::string_view digits = name.substr(dot + 1);
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end() || number >= kNoNumber ||
      (digits.size() > 1 && digits[0] == '0')) {
    return std::nullopt;
  }
  name.remove_suffix(digits.size() + 1);
  return number;
}

constexpr std::string_view kSuffixes[] = {".forward", ".backward", ".parameters_grad",
                                          ".debug",   "",          ""};

Phase TakePhase(std::string_view& name) {
  std::size_t phase = 0;
  while (!absl::ConsumeSuffix(&name, kSuffixes[phase])) ++phase;
  return static_cast<Phase>(phase);
}

}  // namespace

CallName ParseCallName(std::string_view name) {
  std::string_view stem = name;
  if (!name.ends_with(".debug") && (name.starts_with("Module.") || name.starts_with("Cell."))) {
    const std::optional<std::uint32_t> number = TakeNumber(stem);
    const Phase phase = TakePhase(stem);
    if (IsPartOfCall(phase)) return {stem, number.value_or(kNoNumber), phase, true};
  } else if (const Phase phase = TakePhase(stem);
             phase != Phase::kOther && phase != Phase::kParameterGradients) {
    if (const std::optional<std::uint32_t> number = TakeNumber(stem)) return {stem, *number, phase};
  }
  return {.stem = name};
}

CallName ParseStateName(std::string_view name) {
  const std::uint32_t number = TakeNumber(name).value_or(kNoNumber);
  return {name, number, Phase::kState};
}

std::string FormatCallName(const CallName& name) {
  const std::string_view suffix = kSuffixes[static_cast<std::size_t>(name.phase)];
  if (name.number == kNoNumber) return absl::StrCat(name.stem, suffix);
  return name.is_module ? absl::StrCat(name.stem, suffix, ".", name.number)
                        : absl::StrCat(name.stem, ".", name.number, suffix);
}

std::string_view ModulePathOf(std::string_view stem) {
  const std::size_t first = stem.find('.');
  const std::size_t last = stem.rfind('.');
  return first == last ? std::string_view() : stem.substr(first + 1, last - first - 1);
}

std::string_view ModuleClassOf(std::string_view stem) { return stem.substr(stem.rfind('.') + 1); }

}  // namespace tensortap::analysis
