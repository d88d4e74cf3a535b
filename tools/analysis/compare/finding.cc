#include "tools/analysis/compare/finding.h"

#include <array>

namespace tensortap::analysis {

std::string_view NameOf(Cause cause) {
  constexpr std::array<std::string_view, 8> kNames = {
      "output", "arguments", "input", "parameter", "missing", "extra", "replaced", "no_gradient"};
  return kNames.at(static_cast<std::size_t>(cause));
}

}  // namespace tensortap::analysis
