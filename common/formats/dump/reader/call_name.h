// Takes the name of a record apart, and puts it together again.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensortap::analysis {

enum class Phase : std::uint8_t {
  kForward,
  kBackward,
  kParameterGradients,
  kDebug,
  kOther,
  kState
};

// Returns whether a record of this phase belongs to a call, unlike a value that the user saved.
constexpr bool IsPartOfCall(Phase phase) { return phase <= Phase::kParameterGradients; }

inline constexpr std::uint32_t kNoNumber = (1U << 29) - 1;

struct CallName {
  // The stem is like "Functional.linear" or "Module.fc.Linear". For a name of no known form, it is
  // the whole name.
  std::string_view stem;
  std::uint32_t number = kNoNumber;
  Phase phase = Phase::kOther;
  bool is_module = false;
};

CallName ParseCallName(std::string_view name);
// Parses the name of an entry of state.json, such as "Parameter.fc.weight.0".
CallName ParseStateName(std::string_view name);
std::string FormatCallName(const CallName& name);

// These return "a.b" and "Linear" for the stem "Module.a.b.Linear".
std::string_view ModulePathOf(std::string_view stem);
std::string_view ModuleClassOf(std::string_view stem);

}  // namespace tensortap::analysis
