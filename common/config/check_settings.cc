#include "common/config/check_settings.h"

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_path.h"
#include "common/config/settled_object.h"
#include "common/config/values.h"
#include "proto/abi/number_set.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;

constexpr std::array<std::string_view, 3> kProbeLevels = {"L1", "L0", "L2"};
constexpr std::array<std::string_view, 6> kModes = {"improve_precision", "add_noise", "bit_noise",
                                                    "change_value",      "no_change", "to_cpu"};
constexpr std::array<std::string_view, 2> kDevices = {"npu", "cpu"};
constexpr std::array<std::string_view, 2> kStages = {"forward", "backward"};
constexpr std::array<std::string_view, 1> kFuzzLevels = {"L1"};
constexpr std::array<std::string_view, 2> kHandlers = {"check", "fix"};
constexpr std::size_t kMaxBounds = 100;
constexpr double kLargestBound = 0x1p63;
constexpr std::size_t kMaxOnlineRanks = 4096;
constexpr CountRule kPort = {.usual = 7470, .least = 1, .most = 65535};

// As they were written, since they become headings.
std::string ReadBounds(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return "[-1, 0, 1]";
  std::vector<std::string> bounds;
  double previous = -std::numeric_limits<double>::infinity();
  for (const JsonValue& item : ItemsOf(setting)) {
    const std::optional<double> bound = ToReal(item);
    if (item.kind != Kind::kNumber || !bound || *bound <= previous ||
        std::abs(*bound) > kLargestBound || bounds.size() == kMaxBounds) {
      findings.Refuse(setting, item,
                      "but must be up to 100 numbers in rising order, within the range of int64, "
                      "such as [-1, 0, 1].");
      break;
    }
    previous = *bound;
    bounds.push_back(item.text);
  }
  return JsonList(bounds);
}

// Absolute, or empty.
std::string ReadFolder(const Setting& setting, std::string_view usual, ConfigFindings& findings) {
  if (setting.given() &&
      (setting.value->kind != Kind::kString || absl::StrContains(setting.value->text, '\0'))) {
    findings.Refuse(setting, "but must be the path of a folder.");
    return "";
  }
  const std::string_view text = setting.given() ? setting.value->text : usual;
  const absl::StatusOr<std::string> path = text.empty() ? "" : ResolveUserPath(text);
  if (!path.ok() && setting.given()) {
    findings.Refuse(setting, absl::StrCat("but ", path.status().message()));
  }
  return path.value_or("");
}

std::string ReadAddress(SettledObject& object, const Setting& online, ConfigFindings& findings) {
  const Setting setting = object["host"];
  std::string host(absl::StripAsciiWhitespace(setting.given() ? setting.value->text : ""));
  if (host.empty()) {
    findings.Refuse(online,
                    "which needs the checker's \"host\" and \"port\", or a shared \"nfs_path\". "
                    "Add them.");
  }
  if (absl::StrContains(host, ':') && !host.starts_with('[')) host = absl::StrCat("[", host, "]");
  return absl::StrCat(host, ":", object.Count("port", kPort));
}

std::string ReadRankList(const Setting& setting, ConfigFindings& findings) {
  std::vector<std::string> ranks;
  for (const NumberRange& range : ReadRanges(setting, kLargestRank, findings)) {
    for (auto rank = range.first; rank <= range.last && ranks.size() <= kMaxOnlineRanks; ++rank) {
      ranks.push_back(absl::StrCat(rank));
    }
  }
  if (ranks.size() > kMaxOnlineRanks) {
    findings.Refuse(setting, "which is over the limit of 4096 ranks. Use several checkers.");
  }
  return ranks.empty() ? "[0]" : JsonList(ranks);
}

}  // namespace

void ReadGradientProbe(const Settings& settings, v1::Config& config, ConfigFindings& findings) {
  SettledObject object(settings, findings);
  config.set_checksums(object.Choice("grad_level", kProbeLevels) == "L0");
  object.Texts("param_list");
  object.Add("bounds", ReadBounds(object["bounds"], findings));
  config.set_check_settings(object.Json());
}

void ReadPerturbation(const Settings& settings, v1::Config& config, ConfigFindings& findings) {
  SettledObject object(settings, findings);
  const std::string_view mode = object.Choice("pert_mode", kModes);
  const Setting device = object["fuzz_device"];
  if ((ReadChoice(device, kDevices, findings) == 1) != (mode == "to_cpu") && device.given()) {
    findings.Refuse(device, "but it is cpu with the pert_mode to_cpu, and otherwise npu.");
  }
  object.Add("fuzz_device", QuoteJson(mode == "to_cpu" ? "cpu" : "npu"));
  const bool is_forward = object.Choice("fuzz_stage", kStages) == "forward";
  object.Choice("fuzz_level", kFuzzLevels);
  const bool fixes = object.Choice("handler_type", kHandlers) == "fix";
  const bool preheats = object.Boolean("if_preheat");
  object.Count("preheat_step", {.usual = 15, .least = 1});
  object.Count("max_sample", {.usual = 20, .least = 1});
  if (fixes && (!is_forward || preheats || (mode != "improve_precision" && mode != "to_cpu"))) {
    findings.Refuse(object["handler_type"],
                    "which needs the fuzz_stage forward, no preheating, and the pert_mode "
                    "improve_precision or to_cpu. Change those, or use check.");
  }
  config.set_check_settings(object.Json());
}

void ReadOnlineSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings) {
  SettledObject object(settings, findings);
  if (!object.Boolean("online_run_ut")) return;
  const Setting online = object["online_run_ut"];
  if (config.level() != v1::Config::LEVEL_L1 && config.level() != v1::Config::LEVEL_MIX) {
    findings.Refuse(online, "but the checker replays API calls. Use the level L1.");
  }
  if (std::string shared = ReadFolder(object["nfs_path"], "", findings); !shared.empty()) {
    config.set_dump_path(std::move(shared));
    return;
  }
  config.set_checker_address(ReadAddress(object, online, findings));
  config.set_checker_tls_path(ReadFolder(object["tls_path"], ".", findings));
}

std::string ReadAccuracySettings(const Setting& object, ConfigFindings& findings) {
  SettledObject settled(Settings::Of(object,
                                     {"white_list", "black_list", "error_data_path", "is_online",
                                      "nfs_path", "host", "port", "rank_list", "tls_path"},
                                     findings),
                        findings);
  settled.Texts("white_list");
  settled.Texts("black_list");
  settled.Add("error_data_path", QuoteJson(ReadFolder(settled["error_data_path"], "", findings)));
  if (!settled.Boolean("is_online")) return settled.Json();
  settled.Add("rank_list", ReadRankList(settled["rank_list"], findings));
  const std::string shared = ReadFolder(settled["nfs_path"], "", findings);
  settled.Add("nfs_path", QuoteJson(shared));
  if (!shared.empty()) return settled.Json();
  settled.Add("address", QuoteJson(ReadAddress(settled, settled["is_online"], findings)));
  settled.Add("tls_path", QuoteJson(ReadFolder(settled["tls_path"], ".", findings)));
  return settled.Json();
}

}  // namespace tensortap
