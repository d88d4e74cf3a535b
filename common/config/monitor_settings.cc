#include "common/config/monitor_settings.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/config/settled_object.h"
#include "common/config/values.h"
#include "proto/abi/gate.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;

constexpr std::array<std::string_view, 9> kOps = {"norm", "min", "max",   "mean", "zeros",
                                                  "nans", "id",  "shape", "dtype"};
constexpr std::array<std::string_view, 3> kFormats = {"csv", "tensorboard", "api"};
constexpr std::array<std::string_view, 2> kRules = {"AnomalyTurbulence", "AnomalyNan"};
constexpr std::array<std::string_view, 10> kSwitches = {
    "xy_distribution", "all_xy",       "wg_distribution", "param_distribution", "mv_distribution",
    "mg_direction",    "print_struct", "stack_info",      "dynamic_on",         "monitor_mbs_grad"};
constexpr std::array<std::string_view, 17> kOtherKeys = {"targets",
                                                         "ops",
                                                         "format",
                                                         "module_ranks",
                                                         "start_step",
                                                         "step_interval",
                                                         "collect_times",
                                                         "ndigits",
                                                         "eps",
                                                         "step_count_per_record",
                                                         "squash_name",
                                                         "forward_only",
                                                         "backward_only",
                                                         "ur_distribution",
                                                         "cc_distribution",
                                                         "alert",
                                                         "append_output"};

std::string Real(double value) { return absl::StrFormat("%.17g", value); }

std::string ReadTargets(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given() || setting.value->kind != Kind::kObject) {
    return JsonListOfTexts(ReadPatterns(setting, findings));
  }
  std::vector<std::string> names;
  names.reserve(setting.value->items.size());
  for (const JsonValue& member : setting.value->items) names.push_back(member.key);
  return JsonListOfTexts(names);
}

std::string ReadOps(const Setting& setting, ConfigFindings& findings) {
  std::vector<std::string> ops;
  const auto add = [&ops](std::string_view op) {
    if (std::ranges::count(ops, op) == 0) ops.emplace_back(op);
  };
  for (const JsonValue& item : ItemsOf(setting)) {
    if (const std::optional<std::size_t> index = FindWord(item.text, kOps)) {
      add(kOps[*index]);
    } else {
      findings.Warn(setting, absl::StrCat("in which ", item.Show(), " is dropped. The ops are ",
                                          absl::StrJoin(kOps, ", "), "."));
    }
  }
  if (ops.empty()) add("norm");
  add("shape");
  add("dtype");
  return JsonListOfTexts(ops);
}

std::string_view ReadFormat(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return kFormats.front();
  const std::optional<std::size_t> index = FindWord(setting.value->text, kFormats);
  if (!index) findings.Warn(setting, "but must be csv, tensorboard or api. It is taken as csv.");
  return kFormats[index.value_or(0)];
}

std::string ReadRanks(const Setting& setting, ConfigFindings& findings) {
  std::vector<std::string> ranges;
  for (const NumberRange& range : ReadRanges(setting, kLargestRank, findings)) {
    ranges.push_back(absl::StrCat("[", range.first, ", ", range.last, "]"));
  }
  return JsonList(ranges);
}

// Or null.
std::string ReadThreshold(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return "null";
  const double number = ToReal(*setting.value).value_or(-1);
  if (number < 0) findings.Refuse(setting, "but must be a number from 0 up.");
  return Real(number);
}

std::string ReadRule(const Setting& setting, ConfigFindings& findings) {
  SettledObject rule(Settings::Of(setting, {"rule_name", "args"}, findings), findings);
  const Setting threshold = Settings::Of(rule["args"], {"threshold"}, findings)["threshold"];
  const bool needs_threshold = rule.Choice("rule_name", kRules) == kRules.front();
  if (!rule["rule_name"].given() || (needs_threshold && !threshold.given())) {
    findings.Refuse(setting, R"(but a rule is {"rule_name": "AnomalyNan"}, or {"rule_name": )"
                             R"("AnomalyTurbulence", "args": {"threshold": 5}}.)");
  }
  rule.Add("threshold", ReadThreshold(threshold, findings));
  return rule.Json();
}

std::string ReadAlert(const Setting& setting, ConfigFindings& findings) {
  SettledObject alert(Settings::Of(setting, {"rules", "dump", "flight"}, findings), findings);
  const Setting listed = alert["rules"];
  std::vector<std::string> rules;
  for (const JsonValue& rule : ItemsOf(listed)) {
    rules.push_back(ReadRule({listed.origin, listed.name, &rule}, findings));
  }
  alert.Add("rules", JsonList(rules));
  alert.Boolean("dump");
  alert.Boolean("flight");
  return alert.Json();
}

std::string ReadCollectives(const Setting& setting, ConfigFindings& findings) {
  SettledObject object(
      Settings::Of(setting, {"enable", "cc_pre_hook", "cc_log_only", "cc_codeline"}, findings),
      findings);
  object.Boolean("enable");
  object.Boolean("cc_pre_hook");
  object.Boolean("cc_log_only");
  object.Texts("cc_codeline");
  return object.Json();
}

void ReadOutput(SettledObject& object, ConfigFindings& findings) {
  const std::string_view format = ReadFormat(object["format"], findings);
  object.Add("format", QuoteJson(format));
  const bool wants_histograms = ReadBoolean(object["ur_distribution"], findings);
  if (wants_histograms && format != "tensorboard") {
    findings.Warn(object["ur_distribution"], "but is off, as it needs the format tensorboard.");
  }
  object.Add("ur_distribution", wants_histograms && format == "tensorboard" ? "true" : "false");
  object.Count("step_count_per_record", {.usual = 1, .least = 1, .most = 1'000'000});
  object.Count("ndigits", {.usual = 6, .least = 1, .most = 20});
  if (const std::size_t tags = object.Texts("append_output").size(); tags != 0 && tags != 2) {
    findings.Refuse(object["append_output"],
                    R"(but must be two times, such as ["Dec03_21-34-40", "Dec03_21-34-41"].)");
  }
}

}  // namespace

bool IsMeantForMonitor(const JsonValue& document) {
  return std::ranges::any_of(document.items, [](const JsonValue& member) {
    const std::string key = absl::AsciiStrToLower(member.key);
    return key == "targets" || std::ranges::find(kSwitches, key) != kSwitches.end();
  });
}

std::string ReadMonitorSettings(const JsonValue& document, const std::string& origin,
                                ConfigFindings& findings) {
  std::vector<std::string_view> keys(kOtherKeys.begin(), kOtherKeys.end());
  keys.insert(keys.end(), kSwitches.begin(), kSwitches.end());
  SettledObject object(Settings::Of({origin, "", &document}, keys, findings), findings);
  object.Add("targets", ReadTargets(object["targets"], findings));
  object.Add("ops", ReadOps(object["ops"], findings));
  object.Add("eps", object["eps"].given() ? ReadThreshold(object["eps"], findings) : "1e-8");
  object.Add("module_ranks", ReadRanks(object["module_ranks"], findings));
  object.Count("start_step", {.usual = 0, .least = 0, .only_warns = true});
  object.Count("step_interval", {.usual = 1, .least = 1, .only_warns = true});
  object.Count("collect_times", {.usual = 100'000'000, .least = 0, .only_warns = true});
  object.Boolean("squash_name", true);
  for (const std::string_view key : kSwitches) object.Boolean(key);
  const bool skips_backward = object.Boolean("forward_only");
  if (object.Boolean("backward_only") && skips_backward) {
    findings.Warn(object["backward_only"], "as is forward_only, so no activation is recorded.");
  }
  object.Add("cc_distribution", ReadCollectives(object["cc_distribution"], findings));
  object.Add("alert", ReadAlert(object["alert"], findings));
  ReadOutput(object, findings);
  std::string json = object.Json();
  if (json.size() >= kMaxPatternBytes) {
    findings.Refuse(origin, "its settings take over 128 KiB. Name fewer targets.");
  }
  return json;
}

}  // namespace tensortap
