#include "common/config/kernel_list.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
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

constexpr std::string_view kReplacedInFileNames = " ./\\";

std::string AsInFileNames(std::string_view name) {
  std::string out(name);
  std::ranges::replace_if(
      out, [](char c) { return absl::StrContains(kReplacedInFileNames, c); }, '_');
  return out;
}

// If `entry` is the name of a record in dump.json, returns the kernel's name within it. Otherwise
// it returns `entry`.
std::string_view NameIn(std::string_view entry) {
  static constexpr LazyRE2 kRecord = {R"(Kernel\.[^.]+\.(.+)\.\d+\.(?:forward|backward))"};
  std::string_view name;
  return RE2::FullMatch(entry, *kRecord, &name) ? name : entry;
}

RE2::Options RegexOptions() {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_max_mem(kMaxRegexMemory);
  return options;
}

// Returns the character, escape or character class with which `regex` begins.
std::string_view FirstToken(std::string_view regex) {
  static constexpr LazyRE2 kToken = {
      R"((?s)(\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|\\[xpP]\{\w+\}|\\x\w\w|\\[pP]\w|\\.))"};
  std::string_view token;
  return RE2::Consume(&regex, *kToken, &token) ? token : regex.substr(0, 1);
}

// Widens `regex` so that it also matches names as file names spell them, with "_" for each space,
// dot and slash. The result may match a few other names too.
std::string RegexForFileNames(std::string_view regex) {
  std::string out;
  while (!regex.empty()) {
    const std::string_view token = FirstToken(regex);
    regex.remove_prefix(token.size());
    bool matches_replaced = token == "/" || token == " ";
    if (token.size() > 1) {
      const RE2 alone(token, RegexOptions());
      matches_replaced = std::ranges::any_of(kReplacedInFileNames, [&](char letter) {
        return RE2::FullMatch(std::string(1, letter), alone);
      });
    }
    out += matches_replaced ? absl::StrCat("(?:", token, "|_)") : std::string(token);
  }
  return out;
}

}  // namespace

struct KernelPattern::Regexes {
  explicit Regexes(std::string_view regex)
      : for_true_names(regex, RegexOptions()),
        for_file_names(RegexForFileNames(regex), RegexOptions()) {}

  RE2 for_true_names;
  RE2 for_file_names;
};

bool IsApiName(std::string_view name) {
  static constexpr LazyRE2 kForm = {R"((?s).*\..*\.\d+\.(?:forward|backward))", RE2::Latin1};
  return RE2::FullMatch(name, *kForm);
}

KernelEntryKind ClassifyKernelEntry(std::string_view entry) {
  if (entry.starts_with(kRegexOpening)) return KernelEntryKind::kRegex;
  if (NameIn(entry) != entry) return KernelEntryKind::kWord;
  // An entry with no slash may be copied from a file's name, and the runtime would not know that
  // spelling.
  if (absl::StrContains(entry, '/')) return KernelEntryKind::kFullName;
  const auto is_prefix = [entry](std::string_view prefix) { return entry.starts_with(prefix); };
  return IsApiName(entry) || std::ranges::any_of(kApiPrefixes, is_prefix) ? KernelEntryKind::kApi
                                                                          : KernelEntryKind::kWord;
}

KernelPattern::KernelPattern(std::string_view entry)
    : entry_(entry),
      as_in_file_names_(AsInFileNames(NameIn(entry))),
      kind_(ClassifyKernelEntry(entry)) {}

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
        "which is not a valid regular expression (",
        EscapeControls(Abbreviated(regex.error(), kMaxShownErrorBytes)),
        "). Use RE2's syntax, which has no look-around, and write \".*\" for any text."));
  }
  return pattern;
}

bool KernelPattern::Matches(const KernelName& kernel) const {
  if (kind_ == KernelEntryKind::kApi) return false;
  if (kind_ == KernelEntryKind::kWord && absl::StrContainsIgnoreCase(kernel.type, entry_)) {
    return true;
  }
  // A file's header may lack the kernel's name, or have a name that doesn't belong to the file.
  const bool has_true_name = AsInFileNames(kernel.true_name) == AsInFileNames(kernel.name);
  const std::string_view name = has_true_name ? kernel.true_name : kernel.name;
  if (kind_ == KernelEntryKind::kRegex) {
    return RE2::FullMatch(name, regexes_->for_true_names) ||
           (!has_true_name && RE2::FullMatch(name, regexes_->for_file_names));
  }
  const bool is_files_spelling =
      kind_ == KernelEntryKind::kWord && AsInFileNames(kernel.name) == as_in_file_names_;
  return name == entry_ || kernel.name == entry_ || is_files_spelling ||
         (!has_true_name && AsInFileNames(name) == as_in_file_names_);
}

}  // namespace tensortap
