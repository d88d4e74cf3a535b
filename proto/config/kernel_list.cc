#include "proto/config/kernel_list.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/config/call_names.h"
#include "proto/config/user_text.h"
#include "re2/re2.h"

namespace tensortap {
namespace {

constexpr std::array<std::string_view, 12> kApiPrefixes = {"Functional.",
                                                           "Tensor.",
                                                           "Torch.",
                                                           "VF.",
                                                           "Aten.",
                                                           "NPU.",
                                                           "Distributed.",
                                                           "MindSpeed.",
                                                           "Mint.",
                                                           "MintFunctional.",
                                                           "MintDistributed.",
                                                           "Primitive."};
constexpr std::int64_t kMaxRegexMemory = std::int64_t{1} << 20;
constexpr std::size_t kMaxShownErrorBytes = 200;

bool IsReplacedInFileNames(char letter) { return absl::StrContains(" ./\\", letter); }

// The regex with "_" for each literal character that a file's name would have "_" for.
std::string RegexForFileNames(std::string_view regex) {
  std::string out;
  bool is_in_class = false;
  for (std::size_t i = 0; i < regex.size(); ++i) {
    const bool is_escape = regex[i] == '\\' && i + 1 < regex.size();
    const std::string_view token = regex.substr(i, is_escape ? 2 : 1);
    i += token.size() - 1;
    if (token == "[" || token == "]") is_in_class = token == "[";
    out += !is_in_class && token != "." && IsReplacedInFileNames(token.back()) ? "_" : token;
  }
  return out;
}

RE2::Options RegexOptions() {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_max_mem(kMaxRegexMemory);
  return options;
}

}  // namespace

struct KernelPattern::Regexes {
  explicit Regexes(std::string_view regex)
      : for_true_names(regex, RegexOptions()),
        for_file_names(RegexForFileNames(regex), RegexOptions()) {}

  RE2 for_true_names;
  RE2 for_file_names;
};

KernelEntryKind ClassifyKernelEntry(std::string_view entry) {
  if (entry.starts_with(kRegexOpening)) return KernelEntryKind::kRegex;
  if (absl::StrContains(entry, '/') || absl::StrContains(entry, "-op")) {
    return KernelEntryKind::kFullName;
  }
  const auto is_prefix = [entry](std::string_view prefix) { return entry.starts_with(prefix); };
  return IsApiName(entry) || std::ranges::any_of(kApiPrefixes, is_prefix) ? KernelEntryKind::kApi
                                                                          : KernelEntryKind::kWord;
}

KernelPattern::KernelPattern(std::string_view entry)
    : entry_(entry), as_in_file_names_(entry), kind_(ClassifyKernelEntry(entry)) {
  std::ranges::replace_if(as_in_file_names_, IsReplacedInFileNames, '_');
}

absl::StatusOr<KernelPattern> KernelPattern::Compile(std::string_view entry) {
  KernelPattern pattern(entry);
  if (pattern.kind_ != KernelEntryKind::kRegex) return pattern;
  if (!entry.ends_with(')')) {
    return absl::InvalidArgumentError(
        "which lacks its closing bracket. Write it as in \"name-regex(.*Conv.*)\".");
  }
  entry.remove_prefix(kRegexOpening.size());
  entry.remove_suffix(1);
  pattern.regexes_ = std::make_shared<Regexes>(entry);
  if (const RE2& regex = pattern.regexes_->for_true_names; !regex.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "which is no regular expression (",
        EscapeControls(Abbreviated(regex.error(), kMaxShownErrorBytes)),
        "). Use RE2's syntax, which has no look-around, and write \".*\" for any text."));
  }
  return pattern;
}

bool KernelPattern::Matches(const KernelName& kernel) const {
  if (kind_ == KernelEntryKind::kApi) return false;
  if (kind_ == KernelEntryKind::kRegex) {
    return RE2::FullMatch(kernel.true_name.value_or(kernel.name), regexes_->for_true_names) ||
           (!kernel.true_name && RE2::FullMatch(kernel.name, regexes_->for_file_names));
  }
  if (kind_ == KernelEntryKind::kWord && absl::StrContainsIgnoreCase(kernel.type, entry_))
    return true;
  if (!kernel.true_name) return kernel.name == entry_ || kernel.name == as_in_file_names_;
  return kernel.name == entry_ || *kernel.true_name == entry_;
}

}  // namespace tensortap
