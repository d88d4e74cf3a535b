// The "dump" object of an acl.json.

#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "test/ascend/sim/acl.h"

namespace aclsim {

struct DumpConfig {
  struct ListEntry {
    std::optional<std::string> model;
    std::set<std::string> layers;
  };

  bool arms() const { return single_ops || overflows || !list.empty(); }
  bool SelectsGraphOp(const std::string& model, uint64_t iteration, const std::string& name) const;

  std::string json;
  std::string path;
  bool inputs = false;
  bool outputs = true;
  bool single_ops = false;
  bool overflows = false;
  bool statistics = false;
  bool apis = true;
  bool kernels = true;
  std::set<std::string> chosen_statistics;
  std::vector<ListEntry> list;
  std::vector<std::pair<uint64_t, uint64_t>> steps;  // Inclusive. Empty for all.
};

// Leaves `config` empty if the file has no "dump".
aclError ReadDumpConfig(const char* path, std::optional<DumpConfig>& config);

}  // namespace aclsim
