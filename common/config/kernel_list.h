// Matches the entries of `list` and `tensor_list` against kernels, at level L2.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

inline constexpr std::string_view kRegexOpening = "name-regex(";

enum class KernelEntryKind : std::uint8_t {
  kApi,       // The entry names the API call whose kernels are dumped.
  kRegex,     // The entry is a regular expression that must match a kernel's whole name.
  kFullName,  // The entry can only be a name, so the runtime can be asked for just that kernel.
  kWord,      // The entry is a name, or part of an operator's type in any letter case.
};

// Tells by its form whether a text is the full name of an API call. Any prefix is accepted, because
// register_custom_api lets users make new ones.
bool IsApiName(std::string_view name);

KernelEntryKind ClassifyKernelEntry(std::string_view entry);

struct KernelName {
  // These two come from the file's name, in which the runtime writes "_" for each space, dot and
  // slash.
  std::string_view type;
  std::string_view name;
  // This comes from the file's header. Without it, a pattern may match a few more kernels, but it
  // never matches fewer.
  std::string_view true_name = {};
};

class KernelPattern {
 public:
  // InvalidArgument: the message is a clause that continues "<key> has <entry>, ".
  static absl::StatusOr<KernelPattern> Compile(std::string_view entry);

  [[nodiscard]] bool Matches(const KernelName& kernel) const;

  [[nodiscard]] const std::string& entry() const { return entry_; }

 private:
  struct Regexes;

  explicit KernelPattern(std::string_view entry);

  std::string entry_;
  std::string as_in_file_names_;
  KernelEntryKind kind_;
  std::shared_ptr<const Regexes> regexes_;
};

}  // namespace tensortap
