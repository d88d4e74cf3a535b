#include "common/config/call_names.h"

#include <vector>

#include "absl/strings/str_split.h"

namespace tensortap {
namespace {

bool IsDirection(std::string_view part) { return part == "forward" || part == "backward"; }

bool IsCounter(std::string_view part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

bool IsApiName(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
  return parts.size() >= 4 && IsCounter(parts[parts.size() - 2]) && IsDirection(parts.back());
}

bool IsModuleName(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
  return parts.size() >= 4 && (parts.front() == "Module" || parts.front() == "Cell") &&
         IsDirection(parts[parts.size() - 2]) && IsCounter(parts.back());
}

}  // namespace tensortap
