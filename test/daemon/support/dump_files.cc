#include "test/daemon/support/dump_files.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "absl/strings/str_replace.h"
#include "test/daemon/support/scratch_folder.h"

namespace tensortap {

Json ReadJson(const std::filesystem::path& path) {
  const std::string text = FileContents(path);
  if (std::ranges::any_of(text, [](char c) { return (c & 0x80) != 0; })) {
    throw std::runtime_error(path.string() + " is not ASCII");
  }
  std::vector<std::set<std::string>> open_objects;
  const auto refuse_duplicates = [&](int /*depth*/, Json::parse_event_t event, const Json& value) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(value).second) {
      throw std::runtime_error(path.string() + " repeats the key " + value.dump());
    }
    return true;
  };
  return Json::parse(absl::StrReplaceAll(text, {{":NaN", R"(:"NaN")"},
                                                {":Infinity", R"(:"Infinity")"},
                                                {":-Infinity", R"(:"-Infinity")"}}),
                     refuse_duplicates);
}

Strings Keys(const Json& object) {
  Strings keys;
  for (const auto& member : object.items()) keys.push_back(member.key());
  return keys;
}

Strings RankFolder::stacked_names() const {
  Strings names;
  for (const Json& entry : ReadJson(path / "stack.json")) {
    for (const Json& name : entry.at(0)) names.push_back(name);
  }
  return names;
}

Strings RankFolder::gaps() const {
  const Json whole = manifest();
  Strings reasons;
  for (const Json& gap : whole.at("missing")) reasons.push_back(gap.at("reason"));
  if (whole.at("complete") != reasons.empty()) throw std::runtime_error("`complete` is wrong");
  return reasons;
}

}  // namespace tensortap
