#include "common/config/check_settings.h"

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "common/config/values.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;
using Perturbation = v1::PerturbationSettings;

constexpr int kMaxBounds = 100;
constexpr double kLargestBound = 0x1p63;
constexpr int kMaxOnlineRanks = 4096;
constexpr CountRule kPort = {.fallback = 7470, .least = 1, .most = 65535};

void ReadBounds(const Setting& setting, v1::ProbeSettings& probe, ConfigFindings& findings) {
  if (!setting.given()) {
    for (const char* bound : {"-1", "0", "1"}) probe.add_bounds(bound);
  }
  double previous = -std::numeric_limits<double>::infinity();
  for (const JsonValue& item : ItemsOf(setting)) {
    const std::optional<double> bound = ToReal(item);
    if (item.kind != Kind::kNumber || !bound || *bound <= previous ||
        std::abs(*bound) > kLargestBound || probe.bounds_size() == kMaxBounds) {
      findings.Refuse(setting, item,
                      "but must be up to 100 numbers in rising order, within the range of int64, "
                      "such as [-1, 0, 1].");
      break;
    }
    previous = *bound;
    probe.add_bounds(item.text);
  }
}

// Returns HOST:PORT. `online` is the setting that asked for the online mode.
std::string ReadAddress(const Settings& settings, const Setting& online, ConfigFindings& findings) {
  const Setting setting = settings["host"];
  std::string host(absl::StripAsciiWhitespace(setting.given() ? setting.value->text : ""));
  if (host.empty()) {
    findings.Refuse(online,
                    "which needs the checker's \"host\" and \"port\", or a shared \"nfs_path\". "
                    "Add them.");
  }
  if (absl::StrContains(host, ':') && !host.starts_with('[')) host = absl::StrCat("[", host, "]");
  return absl::StrCat(host, ":", ReadCount(settings["port"], kPort, findings));
}

void ReadRankList(const Setting& setting, v1::AccuracySettings& accuracy,
                  ConfigFindings& findings) {
  for (const v1::Config::Range& range : ReadConfigRanges(setting, kLargestRank, findings)) {
    for (auto rank = range.first(); rank <= range.last(); ++rank) {
      if (accuracy.rank_list_size() == kMaxOnlineRanks) {
        findings.Refuse(setting, "which is over the limit of 4096 ranks. Use several checkers.");
        return;
      }
      accuracy.add_rank_list(static_cast<std::int32_t>(rank));
    }
  }
  if (accuracy.rank_list().empty()) accuracy.add_rank_list(0);
}

}  // namespace

v1::ProbeSettings ReadProbeSettings(const Settings& settings, ConfigFindings& findings) {
  v1::ProbeSettings probe;
  probe.set_grad_level(ReadEnum<v1::ProbeSettings::Level>(settings["grad_level"], findings));
  *probe.mutable_param_list() = ReadNames(settings["param_list"], findings);
  ReadBounds(settings["bounds"], probe, findings);
  return probe;
}

Perturbation ReadPerturbationSettings(const Settings& settings, ConfigFindings& findings) {
  Perturbation result;
  result.set_pert_mode(ReadEnum<Perturbation::Mode>(settings["pert_mode"], findings));
  const bool reruns_on_cpu = result.pert_mode() == Perturbation::to_cpu;
  result.set_fuzz_device(reruns_on_cpu ? Perturbation::cpu : Perturbation::npu);
  if (const Setting device = settings["fuzz_device"];
      device.given() && ReadEnum<Perturbation::Device>(device, findings) != result.fuzz_device()) {
    findings.Refuse(device, "but must be cpu if pert_mode is to_cpu, and npu otherwise.");
  }
  result.set_fuzz_stage(ReadEnum<Perturbation::Stage>(settings["fuzz_stage"], findings));
  result.set_fuzz_level(ReadEnum<Perturbation::Level>(settings["fuzz_level"], findings));
  result.set_handler_type(ReadEnum<Perturbation::Handler>(settings["handler_type"], findings));
  result.set_if_preheat(ReadBoolean(settings["if_preheat"], findings));
  result.set_preheat_step(
      ReadCount(settings["preheat_step"], {.fallback = 15, .least = 1}, findings));
  result.set_max_sample(ReadCount(settings["max_sample"], {.fallback = 20, .least = 1}, findings));

  const bool can_fix = result.fuzz_stage() == Perturbation::forward && !result.if_preheat() &&
                       (reruns_on_cpu || result.pert_mode() == Perturbation::improve_precision);
  if (result.handler_type() == Perturbation::fix && !can_fix) {
    findings.Refuse(settings["handler_type"],
                    "which works only if fuzz_stage is forward, if_preheat is false, and pert_mode "
                    "is improve_precision or to_cpu. Change those, or use check.");
  }
  return result;
}

void ReadOnlineSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings) {
  const Setting online = settings["online_run_ut"];
  if (!ReadBoolean(online, findings)) return;
  if (config.level() != v1::Config::LEVEL_L1 && config.level() != v1::Config::LEVEL_MIX) {
    findings.Refuse(online, "but the checker replays API calls. Use the level L1.");
  }
  if (std::string shared = ReadFolder(settings["nfs_path"], "", findings); !shared.empty()) {
    config.set_dump_path(std::move(shared));
    return;
  }
  config.set_checker_address(ReadAddress(settings, online, findings));
  config.set_checker_tls_path(ReadFolder(settings["tls_path"], ".", findings));
}

v1::AccuracySettings ReadAccuracySettings(const Setting& object, ConfigFindings& findings) {
  const Settings settings =
      Settings::Of(object,
                   {"white_list", "black_list", "error_data_path", "is_online", "nfs_path", "host",
                    "port", "rank_list", "tls_path"},
                   findings);
  v1::AccuracySettings result;
  *result.mutable_white_list() = ReadNames(settings["white_list"], findings);
  *result.mutable_black_list() = ReadNames(settings["black_list"], findings);
  result.set_error_data_path(ReadFolder(settings["error_data_path"], "", findings));
  result.set_is_online(ReadBoolean(settings["is_online"], findings));
  if (result.is_online()) {
    ReadRankList(settings["rank_list"], result, findings);
    result.set_nfs_path(ReadFolder(settings["nfs_path"], "", findings));
  }
  if (result.is_online() && result.nfs_path().empty()) {
    result.set_address(ReadAddress(settings, settings["is_online"], findings));
    result.set_tls_path(ReadFolder(settings["tls_path"], ".", findings));
  }
  // A Protobuf string must be UTF-8, and a path need not be.
  for (const std::string& text :
       {result.error_data_path(), result.nfs_path(), result.address(), result.tls_path()}) {
    if (const std::string shown = EscapeControls(text); shown != text) {
      findings.Refuse(object.origin, absl::StrCat("run_ut can't use ", shown,
                                                  ", which is not printable UTF-8. Rename it."));
    }
  }
  return result;
}

}  // namespace tensortap
