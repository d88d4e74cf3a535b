// Reads back what the daemon wrote.
#ifndef TENSORTAP_TEST_DAEMON_INGEST_DUMP_FILES_H_
#define TENSORTAP_TEST_DAEMON_INGEST_DUMP_FILES_H_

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

struct RankFolder {
  [[nodiscard]] Json data() const { return ReadJson(path / "dump.json").at("data"); }
  [[nodiscard]] Json manifest() const { return ReadJson(path / "manifest.json"); }
  [[nodiscard]] Strings record_names() const { return Keys(data()); }
  // The names in stack.json, in order.
  [[nodiscard]] Strings stacked_names() const;
  // The reasons under "missing" in the manifest.
  [[nodiscard]] Strings gaps() const;

  std::filesystem::path path;
};

}  // namespace tensortap

#endif  // TENSORTAP_TEST_DAEMON_INGEST_DUMP_FILES_H_
