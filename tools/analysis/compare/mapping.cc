#include "tools/analysis/compare/mapping.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "proto/call_kinds.h"
#include "proto/config/text_file.h"
#include "yaml-cpp/yaml.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxMappingBytes = std::size_t{16} << 20;
constexpr std::ptrdiff_t kMaxNamesShown = 5;

std::string AddApi(const YAML::Node& entry, Mapping& mapping) {
  if (!entry.IsMap() || !entry["ms_api"] || !entry["pt_api"])
    return "each entry of a list needs ms_api and pt_api";
  ApiRename& rename = mapping.apis[entry["ms_api"].as<std::string>()];
  rename.to = entry["pt_api"].as<std::string>();
  for (const auto& [key, part] :
       {std::pair{"args", "input."}, {"outputs", "output."}, {"parameters", "parameters."}}) {
    const YAML::Node from = entry[absl::StrCat("ms_", key)];
    const YAML::Node to = entry[absl::StrCat("pt_", key)];
    const std::size_t count = from ? from.size() : 0;
    if (count != (to ? to.size() : 0))
      return absl::StrCat("ms_", key, " and pt_", key, " of ", rename.to, " differ in length");
    for (std::size_t i = 0; i < count; ++i)
      rename.slots[part + from[i].as<std::string>()] = part + to[i].as<std::string>();
  }
  return "";
}

bool IsRowName(std::string_view name) {
  return std::ranges::any_of(
      std::array{".forward", ".backward", ".parameters_grad", ".debug"},
      [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

// Returns what is wrong, if anything.
std::string AddDocument(const YAML::Node& document, Mapping& mapping) {
  if (document.IsScalar())
    return "it should have lines of the form `name in the bad run: name in the good run`";
  for (const auto& entry : document) {
    if (document.IsSequence()) {
      if (std::string problem = AddApi(entry, mapping); !problem.empty()) return problem;
      continue;
    }
    const auto from = entry.first.as<std::string>();
    if (entry.second.IsMap()) {
      for (const auto& child : entry.second)
        mapping.layers[from][child.first.as<std::string>()] = child.second.as<std::string>();
    } else if (!entry.second.IsNull()) {
      (IsRowName(from) ? mapping.rows : mapping.modules)[from] = entry.second.as<std::string>();
    }
  }
  return "";
}

std::string_view WithoutLastPart(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// The longest key that is `path` or its first parts.
const Renames::value_type* FindPrefix(const Renames& renames, std::string_view path) {
  for (; !path.empty(); path = WithoutLastPart(path)) {
    if (const auto found = renames.find(path); found != renames.end()) return &*found;
  }
  return nullptr;
}

}  // namespace

absl::Status Mapping::AddFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadUserText("The mapping", path, kMaxMappingBytes);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  std::string problem;
  try {
    problem = AddDocument(YAML::Load(*text), *this);
  } catch (const YAML::BadConversion& error) {
    problem = absl::StrCat("line ", error.mark.line + 1, " should have a name");
  } catch (const YAML::Exception& error) {
    problem = absl::StrCat("at line ", error.mark.line + 1, ", ", error.msg);
  }
  if (problem.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Can't use the mapping ", path, ": ", problem, "."));
}

UnmatchedNames::UnmatchedNames(const Mapping& mapping) {
  for (const auto& entry : mapping.apis) names_.insert(entry.first);
  for (const auto& entry : mapping.modules) names_.insert(entry.first);
  for (const auto& entry : mapping.layers) names_.insert(entry.first);
  for (const auto& entry : mapping.rows) names_.insert(entry.first);
  names_.erase("TopLayer");
}

void UnmatchedNames::CrossOff(const Dump& bad) {
  const auto cross_off = [this](std::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) names_.erase(found);
  };
  for (auto call = bad.calls.begin(); call != bad.calls.end() && !names_.empty(); ++call) {
    const std::string_view stem = bad.strings[call->stem];
    cross_off(stem);
    if (!call->is_module) continue;
    cross_off(stem.substr(stem.find('.') + 1));
    cross_off(ModuleClassOf(stem));
    for (std::string_view path = ModulePathOf(stem); !path.empty(); path = WithoutLastPart(path))
      cross_off(path);
  }
  std::erase_if(names_, [&](std::string_view row) {
    while (IsRowName(row) && bad.FindCall(row) == kNone) row = WithoutLastPart(row);
    return IsRowName(row);
  });
}

std::string UnmatchedNames::Sentence() const {
  if (names_.empty()) return "";
  const std::ptrdiff_t shown = std::min(std::ssize(names_), kMaxNamesShown);
  return absl::StrCat("The mapping has names that the bad run lacks: ",
                      absl::StrJoin(names_.begin(), std::next(names_.begin(), shown), ", "),
                      shown == std::ssize(names_)
                          ? ""
                          : absl::StrCat(", and ", std::ssize(names_) - shown, " more"),
                      ". In each entry, the bad run's name comes first.");
}

Renamer::Renamer(const Mapping& mapping, const Dump& bad) : mapping_(mapping), dump_(bad) {
  classes_[""] = "TopLayer";
  for (const Call& call : bad.calls) {
    if (!call.is_module || mapping.layers.empty()) continue;
    classes_.emplace(ModulePathOf(bad.strings[call.stem]), ModuleClassOf(bad.strings[call.stem]));
  }
}

std::string Renamer::ModulePath(Id call) const {
  const std::string& stem = dump_.StemOf(call);
  const std::string_view path = ModulePathOf(stem);
  if (const auto found = mapping_.modules.find(stem.substr(stem.find('.') + 1));
      found != mapping_.modules.end()) {
    return found->second.substr(0, found->second.rfind('.'));
  }
  if (const auto* const found = FindPrefix(mapping_.modules, path))
    return absl::StrCat(found->second, path.substr(found->first.size()));
  std::string renamed;
  for (std::size_t at = 0; at < path.size();) {
    const auto owner = classes_.find(path.substr(0, at == 0 ? 0 : at - 1));
    const auto children =
        owner == classes_.end() ? mapping_.layers.end() : mapping_.layers.find(owner->second);
    const auto* const found =
        children == mapping_.layers.end() ? nullptr : FindPrefix(children->second, path.substr(at));
    const std::string_view part =
        found != nullptr ? found->first : path.substr(at, path.find('.', at) - at);
    absl::StrAppend(&renamed, renamed.empty() ? "" : ".", found != nullptr ? found->second : part);
    at += part.size() + 1;
  }
  return renamed;
}

std::string_view Renamer::ApiSpelling(Id call) const {
  const std::string& stem = dump_.StemOf(call);
  if (const auto found = mapping_.apis.find(stem); found != mapping_.apis.end())
    return OperatorOf(found->second.to);
  if (const auto found = mapping_.modules.find(stem); found != mapping_.modules.end())
    return OperatorOf(found->second);
  for (Id above = dump_.calls[call].parent; above != kNone && !mapping_.layers.empty();
       above = dump_.calls[above].parent) {
    const auto children = mapping_.layers.find(ModuleClassOf(dump_.StemOf(above)));
    if (children == mapping_.layers.end()) continue;
    for (const auto& [from, to] : children->second) {
      if (OperatorOf(from) == OperatorOf(stem)) return OperatorOf(to);
    }
  }
  return {};
}

}  // namespace tensortap::analysis
