// The user's word on which names in the bad run stand for which in the good one.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_MAPPING_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_MAPPING_H_

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

using Renames = absl::flat_hash_map<std::string, std::string>;

struct ApiRename {
  std::string to;
  Renames slots;  // By path, such as "input.0".
};

struct Mapping {
  // Takes any of msprobe's YAML forms: API, cell, layer or data mapping.
  absl::Status AddFile(const std::string& path);

  [[nodiscard]] bool empty() const {
    return apis.empty() && modules.empty() && layers.empty() && rows.empty();
  }

  absl::flat_hash_map<std::string, ApiRename> apis;  // By stem, such as "Functional.abs".
  Renames modules;                                   // Whole paths, perhaps with their classes.
  absl::flat_hash_map<std::string, Renames> layers;  // Children, by their parent's class.
  Renames rows;                                      // Such as "Torch.add.0.forward.input.0".
};

// The names on a mapping's left that no dump of the bad run has had so far.
class UnmatchedNames {
 public:
  explicit UnmatchedNames(const Mapping& mapping);

  void RemoveMatches(const Dump& bad);
  // Empty if there are none.
  [[nodiscard]] std::string Sentence() const;

 private:
  std::set<std::string, std::less<>> names_;
};

// Applies a mapping to the bad run's names.
class Renamer {
 public:
  Renamer(const Mapping& mapping, const Dump& bad);

  [[nodiscard]] std::string ModulePath(Id call) const;
  // The last part of the API's name in the good run, or nothing if the mapping doesn't say.
  [[nodiscard]] std::string_view ApiSpelling(Id call) const;

 private:
  const Mapping& mapping_;
  const Dump& dump_;
  absl::flat_hash_map<std::string_view, std::string_view> classes_;  // By module path.
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_MAPPING_H_
