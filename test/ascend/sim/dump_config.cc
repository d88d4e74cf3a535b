#include "test/ascend/sim/dump_config.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string_view>

namespace aclsim {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 10;
constexpr size_t kMaxPathLength = 512;
constexpr size_t kMaxStepItems = 100;

// The library also throws, for a value of the wrong type.
void Require(bool condition) {
  if (!condition) throw std::invalid_argument("rejected");
}

// The first of `allowed` is the default.
std::string Choice(const Json& dump, const char* key, const std::vector<std::string>& allowed) {
  std::string value = dump.value(key, allowed[0]);
  Require(std::ranges::count(allowed, value) > 0);
  return value;
}

bool IsUsableFolder(const std::string& path) {
  struct stat status{};
  return path.size() <= kMaxPathLength && stat(path.c_str(), &status) == 0 &&
         S_ISDIR(status.st_mode) && access(path.c_str(), R_OK | W_OK) == 0;
}

uint64_t Digits(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  Require(error == std::errc() && end == text.end());
  return value;
}

void ReadSteps(std::string_view text, DumpConfig& config) {
  if (text.empty()) return;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view item = text.substr(start, text.find('|', start) - start);
    const size_t dash = item.find('-');
    const uint64_t first = Digits(item.substr(0, dash));
    const uint64_t last = dash == std::string_view::npos ? first : Digits(item.substr(dash + 1));
    config.steps.emplace_back(first, last);
    Require(first <= last && config.steps.size() <= kMaxStepItems);
    start += item.size() + 1;
  }
}

void ReadList(const Json& list, DumpConfig& config) {
  Require(list.is_array());
  for (const Json& item : list) {
    DumpConfig::ListEntry& entry = config.list.emplace_back();
    if (item.contains("model_name")) entry.model = item["model_name"].get<std::string>();
    entry.layers = item.value("layer", entry.layers);
    for (const char* key : {"optype_blacklist", "opname_blacklist", "opname_range"}) {
      Require(!item.contains(key) || (item[key].is_array() && !config.kernels));
    }
  }
}

void ReadStatistics(const Json& names, DumpConfig& config) {
  const std::set<std::string> known = {"Max",          "Min",          "Avg",   "Nan",
                                       "Negative Inf", "Positive Inf", "L2norm"};
  names.get_to(config.chosen_statistics);
  Require(config.statistics && !names.empty() &&
          std::ranges::includes(known, config.chosen_statistics));
}

DumpConfig ConfigOf(const Json& dump) {
  DumpConfig config;
  config.json = dump.dump();
  const std::string mode = Choice(dump, "dump_mode", {"output", "input", "all"});
  config.inputs = mode != "output";
  config.outputs = mode != "input";
  const std::string level = Choice(dump, "dump_level", {"all", "op", "kernel"});
  config.apis = level != "kernel";
  config.kernels = level != "op";
  config.single_ops = Choice(dump, "dump_op_switch", {"off", "on"}) == "on";
  config.overflows = Choice(dump, "dump_debug", {"off", "on"}) == "on";
  config.statistics = Choice(dump, "dump_data", {"tensor", "stats"}) == "stats";
  Require(!config.single_ops || !config.overflows);
  ReadSteps(dump.value("dump_step", ""), config);
  ReadList(dump.value("dump_list", Json::array()), config);
  if (dump.contains("dump_stats")) ReadStatistics(dump["dump_stats"], config);
  if (dump.contains("dump_scene")) {
    Choice(dump, "dump_scene",
           {"lite_exception", "aic_err_brief_dump", "aic_err_norm_dump", "aic_err_detail_dump",
            "watcher"});
    Require(!config.single_ops && !config.overflows);
    config.list.clear();  // An exception dump never reaches the callback.
    return config;
  }
  config.path = dump.at("dump_path").get<std::string>();
  Require(IsUsableFolder(config.path));
  return config;
}

}  // namespace

bool DumpConfig::SelectsGraphOp(const std::string& model, uint64_t iteration,
                                const std::string& name) const {
  const auto has_step = [&](auto span) {
    return span.first <= iteration && iteration <= span.second;
  };
  const auto has_op = [&](const ListEntry& entry) {
    return entry.model.value_or(model) == model &&
           (entry.layers.empty() || entry.layers.contains(name));
  };
  return (steps.empty() || std::ranges::any_of(steps, has_step)) &&
         (list.empty() ? single_ops : std::ranges::any_of(list, has_op));
}

aclError ReadDumpConfig(const char* path, std::optional<DumpConfig>& config) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "re"), std::fclose);
  if (!file) return ACL_ERROR_INVALID_FILE;
  int deepest = 0;
  const auto note_depth = [&](int depth, Json::parse_event_t, Json&) {
    deepest = std::max(deepest, depth);
    return true;
  };
  const Json root = Json::parse(file.get(), note_depth, /*allow_exceptions=*/false);
  if (std::ferror(file.get())) return ACL_ERROR_INVALID_FILE;
  if (root.is_discarded() || deepest > kMaxDepth) return ACL_ERROR_PARSE_FILE;
  try {
    if (root.contains("dump")) config = ConfigOf(root["dump"]);
  } catch (const std::exception&) {
    return ACL_ERROR_INVALID_DUMP_CONFIG;
  }
  return ACL_SUCCESS;
}

}  // namespace aclsim
