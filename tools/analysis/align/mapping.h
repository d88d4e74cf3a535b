// Holds the user's mapping from names in the bad run to names in the good run.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/formats/dump/reader/dump.h"

namespace tensortap::analysis {

using Renames = absl::flat_hash_map<std::string, std::string>;

struct ApiRename {
  std::string to;
  Renames slots;  // The keys are slot paths, such as "input.0".
};

struct Mapping {
  // Reads any of msprobe's YAML forms: API, cell, layer or data mapping.
  absl::Status AddFile(const std::string& path);

  [[nodiscard]] bool empty() const {
    return apis.empty() && modules.empty() && layers.empty() && rows.empty();
  }

  // The keys are stems, such as "Functional.abs".
  absl::flat_hash_map<std::string, ApiRename> apis;
  Renames modules;  // The keys are whole module paths, with or without the class.
  // Maps a class to the renames of its children.
  absl::flat_hash_map<std::string, Renames> layers;
  Renames rows;  // The keys look like "Torch.add.0.forward.input.0".
};

// Tracks the names in a mapping that no dump of the bad run has had so far.
class UnmatchedNames {
 public:
  explicit UnmatchedNames(const Mapping& mapping);

  void RemoveMatches(const Dump& bad);
  // Returns a note for the user, or an empty string if every name has matched.
  [[nodiscard]] std::string Sentence() const;

 private:
  std::set<std::string, std::less<>> names_;
};

// Applies a mapping to the bad run's names.
class Renamer {
 public:
  Renamer(const Mapping& mapping, const Dump& bad);

  [[nodiscard]] std::string ModulePath(Id call) const;
  // Renames the path of a module or of a parameter.
  [[nodiscard]] std::string Path(std::string_view path) const;
  // Returns the last part of the API's name in the good run, or an empty string if it is not
  // mapped.
  [[nodiscard]] std::string_view ApiSpelling(Id call) const;

 private:
  const Mapping& mapping_;
  const Dump& dump_;
  // Maps a module's path to its class.
  absl::flat_hash_map<std::string_view, std::string_view> classes_;
};

}  // namespace tensortap::analysis
