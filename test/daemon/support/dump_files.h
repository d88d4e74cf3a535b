// Reads back what the daemon wrote.
#pragma once

#include <sys/resource.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tensortap {

using Json = nlohmann::ordered_json;
using Strings = std::vector<std::string>;

// Throws unless the file is ASCII JSON without duplicate keys. Non-finite numbers become strings.
Json ReadJson(const std::filesystem::path& path);

Strings Keys(const Json& object);

// Makes every write past `bytes` fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{.rlim_cur = bytes, .rlim_max = before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

struct RankFolder {
  [[nodiscard]] Json data() const { return ReadJson(path / "dump.json").at("data"); }
  [[nodiscard]] Json manifest() const { return ReadJson(path / "manifest.json"); }
  [[nodiscard]] Strings record_names() const { return Keys(data()); }
  // Returns the names in stack.json, in order.
  [[nodiscard]] Strings stacked_names() const;
  // Returns the reasons under "missing" in the manifest.
  [[nodiscard]] Strings gaps() const;

  std::filesystem::path path;
};

}  // namespace tensortap
