#include "tools/analysis/align/mapping.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text_file.h"
#include "common/formats/dump/call_kinds.h"
#include "tools/analysis/align/yaml_tree.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxMappingBytes = std::size_t{16} << 20;
constexpr std::ptrdiff_t kMaxNamesShown = 5;

using NodeKind = YamlNode::Kind;

absl::Status ProblemAt(const YamlNode& node, std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("at line ", node.line, ", ", what));
}

bool IsName(const YamlNode* node) { return node != nullptr && node->kind == NodeKind::kScalar; }

absl::StatusOr<std::vector<std::string>> ListIn(const YamlNode& entry, const std::string& key) {
  std::vector<std::string> names;
  const YamlNode* const list = entry.Find(key);
  if (list == nullptr || list->kind == NodeKind::kNull) return names;
  const auto is_name = [](const YamlNode::Shared& item) { return IsName(item.get()); };
  if (list->kind != NodeKind::kList || !std::ranges::all_of(list->items, is_name))
    return ProblemAt(*list, absl::StrCat(key, " should be a list, such as [0, 1]"));
  names.reserve(list->items.size());
  for (const YamlNode::Shared& item : list->items) names.push_back(item->text);
  return names;
}

absl::Status AddApi(const YamlNode& entry, Mapping& mapping) {
  if (!IsName(entry.Find("ms_api")) || !IsName(entry.Find("pt_api")))
    return ProblemAt(entry, "each entry of a list needs ms_api and pt_api");
  ApiRename& rename = mapping.apis[entry.Find("ms_api")->text];
  rename.to = entry.Find("pt_api")->text;
  for (const auto& [key, part] :
       {std::pair{"args", "input."}, {"outputs", "output."}, {"parameters", "parameters."}}) {
    const auto from = ListIn(entry, absl::StrCat("ms_", key));
    const auto to = ListIn(entry, absl::StrCat("pt_", key));
    if (!from.ok() || !to.ok()) return (from.ok() ? to : from).status();
    if (from->size() != to->size())
      return ProblemAt(
          entry, absl::StrCat("ms_", key, " and pt_", key, " of ", rename.to, " differ in length"));
    for (std::size_t i = 0; i < from->size(); ++i)
      rename.slots[part + (*from)[i]] = part + (*to)[i];
  }
  return absl::OkStatus();
}

bool IsRowName(std::string_view name) {
  return std::ranges::any_of(
      std::array{".forward", ".backward", ".parameters_grad", ".debug"},
      [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

// A name with nothing after its colon is left as it is.
absl::Status AddRename(const std::string& from, const YamlNode& to, Renames& renames) {
  if (to.kind == NodeKind::kNull) return absl::OkStatus();
  if (!IsName(&to)) return ProblemAt(to, absl::StrCat(from, " should have a name after its colon"));
  renames[from] = to.text;
  return absl::OkStatus();
}

absl::Status AddDocument(const YamlNode& document, Mapping& mapping) {
  if (IsName(&document)) {
    return absl::InvalidArgumentError(
        "it should have lines of the form `name in the bad run: name in the good run`");
  }
  absl::Status status;
  for (const YamlNode::Shared& entry : document.items) status.Update(AddApi(*entry, mapping));
  for (const auto& [from, to] : document.members) {
    if (to->kind != NodeKind::kMap) {
      status.Update(AddRename(from, *to, IsRowName(from) ? mapping.rows : mapping.modules));
    } else if (!to->members.empty()) {
      Renames& children = mapping.layers[from];
      for (const auto& [child, name] : to->members)
        status.Update(AddRename(child, *name, children));
    }
  }
  return status;
}

std::string_view WithoutLastPart(std::string_view path) {
  const std::size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

// Returns the entry with the longest key that equals `path` or its leading parts, or null.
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
  const absl::StatusOr<std::vector<YamlNode::Shared>> documents = ParseYaml(*text);
  absl::Status status = documents.status();
  for (std::size_t i = 0; status.ok() && i < documents->size(); ++i)
    status = AddDocument(*(*documents)[i], *this);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat("Can't use the mapping ", path, ": ", status.message(), "."));
}

UnmatchedNames::UnmatchedNames(const Mapping& mapping) {
  for (const auto& entry : mapping.apis) names_.insert(entry.first);
  for (const auto& entry : mapping.modules) names_.insert(entry.first);
  for (const auto& entry : mapping.layers) names_.insert(entry.first);
  for (const auto& entry : mapping.rows) names_.insert(entry.first);
  names_.erase("TopLayer");
}

void UnmatchedNames::RemoveMatches(const Dump& bad) {
  const auto remove_match = [this](std::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) names_.erase(found);
  };
  for (auto call = bad.calls.begin(); call != bad.calls.end() && !names_.empty(); ++call) {
    const std::string_view stem = bad.strings[call->stem];
    remove_match(stem);
    if (!call->is_module) continue;
    remove_match(stem.substr(stem.find('.') + 1));
    remove_match(ModuleClassOf(stem));
    for (std::string_view path = ModulePathOf(stem); !path.empty(); path = WithoutLastPart(path))
      remove_match(path);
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
  if (const auto found = mapping_.modules.find(stem.substr(stem.find('.') + 1));
      found != mapping_.modules.end()) {
    return found->second.substr(0, found->second.rfind('.'));
  }
  return Path(ModulePathOf(stem));
}

std::string Renamer::Path(std::string_view path) const {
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
