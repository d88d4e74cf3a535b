#include "common/config/monitor_settings.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/config/keys.h"
#include "common/config/values.h"

namespace tensortap {
namespace {

using Monitor = v1::MonitorSettings;

constexpr double kDefaultEps = 1e-8;

// A key that switches on something to watch. Each is false by default.
struct Switch {
  std::string_view key;
  void (Monitor::*set)(bool);
};

constexpr auto kSwitches = std::to_array<Switch>({
    {"xy_distribution", &Monitor::set_xy_distribution},
    {"all_xy", &Monitor::set_all_xy},
    {"wg_distribution", &Monitor::set_wg_distribution},
    {"param_distribution", &Monitor::set_param_distribution},
    {"mv_distribution", &Monitor::set_mv_distribution},
    {"mg_direction", &Monitor::set_mg_direction},
    {"print_struct", &Monitor::set_print_struct},
    {"stack_info", &Monitor::set_stack_info},
    {"dynamic_on", &Monitor::set_dynamic_on},
    {"monitor_mbs_grad", &Monitor::set_monitor_mbs_grad},
});

// Returns the keys of an object whose keys are the fields of `Message`.
template <typename Message>
std::vector<std::string_view> FieldNames() {
  const google::protobuf::Descriptor& type = *Message::descriptor();
  std::vector<std::string_view> names(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
  return names;
}

// The targets are a list of names or, as in msprobe, an object whose keys are the names.
NameList ReadTargets(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given() || setting.value->kind != JsonValue::Kind::kObject) {
    return ReadNames(setting, findings);
  }
  JsonValue list;
  list.kind = JsonValue::Kind::kList;
  for (const JsonValue& member : setting.value->items) {
    list.items.push_back(
        {.kind = JsonValue::Kind::kString, .key = "", .text = member.key, .items = {}});
  }
  return ReadNames({setting.origin, setting.name, &list}, findings);
}

void ReadOps(const Setting& setting, Monitor& monitor, ConfigFindings& findings) {
  const auto add = [&monitor](Monitor::Op op) {
    if (std::ranges::count(monitor.ops(), op) == 0) monitor.add_ops(op);
  };
  const std::vector<std::string_view> names = EnumNames<Monitor::Op>();
  for (const JsonValue& item : ItemsOf(setting)) {
    if (const std::optional<std::size_t> index = FindWord(item.text, names)) {
      add(EnumAt<Monitor::Op>(*index));
    } else {
      findings.Warn(setting, absl::StrCat("in which ", item.Show(), " is dropped. The ops are ",
                                          absl::StrJoin(names, ", "), "."));
    }
  }
  if (monitor.ops().empty()) add(Monitor::norm);
  add(Monitor::shape);
  add(Monitor::dtype);
}

Monitor::Format ReadFormat(const Setting& setting, ConfigFindings& findings) {
  if (!setting.given()) return Monitor::csv;
  if (const auto index = FindWord(setting.value->text, EnumNames<Monitor::Format>())) {
    return EnumAt<Monitor::Format>(*index);
  }
  findings.Warn(setting, "but must be csv, tensorboard or api. It is taken as csv.");
  return Monitor::csv;
}

// The setting must be given.
double ReadNonNegative(const Setting& setting, ConfigFindings& findings) {
  const double number = ToReal(*setting.value).value_or(-1);
  if (number < 0) findings.Refuse(setting, "but must be a number from 0 up.");
  return number;
}

Monitor::Rule ReadRule(const Setting& setting, ConfigFindings& findings) {
  const Settings settings = Settings::Of(setting, {"rule_name", "args"}, findings);
  const Setting threshold = Settings::Of(settings["args"], {"threshold"}, findings)["threshold"];
  Monitor::Rule rule;
  rule.set_rule_name(ReadEnum<Monitor::Rule::Name>(settings["rule_name"], findings));
  const bool needs_threshold = rule.rule_name() == Monitor::Rule::AnomalyTurbulence;
  if (!settings["rule_name"].given() || (needs_threshold && !threshold.given())) {
    findings.Refuse(setting, R"(but a rule must be {"rule_name": "AnomalyNan"}, or {"rule_name": )"
                             R"("AnomalyTurbulence", "args": {"threshold": 5}}.)");
  }
  if (threshold.given()) rule.set_threshold(ReadNonNegative(threshold, findings));
  return rule;
}

Monitor::Alert ReadAlert(const Setting& setting, ConfigFindings& findings) {
  const Settings settings = Settings::Of(setting, FieldNames<Monitor::Alert>(), findings);
  const Setting rules = settings["rules"];
  Monitor::Alert alert;
  for (const JsonValue& rule : ItemsOf(rules)) {
    *alert.add_rules() = ReadRule({rules.origin, rules.name, &rule}, findings);
  }
  alert.set_dump(ReadBoolean(settings["dump"], findings));
  alert.set_flight(ReadBoolean(settings["flight"], findings));
  return alert;
}

Monitor::Collectives ReadCollectives(const Setting& setting, ConfigFindings& findings) {
  const Settings settings = Settings::Of(setting, FieldNames<Monitor::Collectives>(), findings);
  Monitor::Collectives collectives;
  collectives.set_enable(ReadBoolean(settings["enable"], findings));
  collectives.set_cc_pre_hook(ReadBoolean(settings["cc_pre_hook"], findings));
  collectives.set_cc_log_only(ReadBoolean(settings["cc_log_only"], findings));
  *collectives.mutable_cc_codeline() = ReadNames(settings["cc_codeline"], findings);
  return collectives;
}

// As in msprobe, a bad value in the schedule gets a warning and the default.
void ReadSchedule(const Settings& settings, Monitor& monitor, ConfigFindings& findings) {
  const auto read = [&](std::string_view key, std::int64_t fallback, std::int64_t least) {
    return ReadCount(settings[key], {.fallback = fallback, .least = least, .only_warns = true},
                     findings);
  };
  monitor.set_start_step(read("start_step", 0, 0));
  monitor.set_step_interval(read("step_interval", 1, 1));
  monitor.set_collect_times(read("collect_times", 100'000'000, 0));
}

void ReadOutput(const Settings& settings, Monitor& monitor, ConfigFindings& findings) {
  monitor.set_format(ReadFormat(settings["format"], findings));
  if (const Setting histograms = settings["ur_distribution"]; ReadBoolean(histograms, findings)) {
    monitor.set_ur_distribution(monitor.format() == Monitor::tensorboard);
    if (!monitor.ur_distribution()) {
      findings.Warn(histograms, "but it is ignored, because it needs the format tensorboard.");
    }
  }
  monitor.set_step_count_per_record(ReadCount(
      settings["step_count_per_record"], {.fallback = 1, .least = 1, .most = 1'000'000}, findings));
  monitor.set_ndigits(
      ReadCount(settings["ndigits"], {.fallback = 6, .least = 1, .most = 20}, findings));
  *monitor.mutable_append_output() = ReadNames(settings["append_output"], findings);
  if (!monitor.append_output().empty() && monitor.append_output_size() != 2) {
    findings.Refuse(settings["append_output"],
                    R"(but must be two times, such as ["Dec03_21-34-40", "Dec03_21-34-41"].)");
  }
}

}  // namespace

bool IsMeantForMonitor(const JsonValue& document) {
  return std::ranges::any_of(document.items, [](const JsonValue& member) {
    const std::string key = absl::AsciiStrToLower(member.key);
    return key == "targets" || std::ranges::find(kSwitches, key, &Switch::key) != kSwitches.end();
  });
}

Monitor ReadMonitorSettings(const JsonValue& document, const std::string& origin,
                            ConfigFindings& findings) {
  const Settings settings = Settings::Of({origin, "", &document}, FieldNames<Monitor>(), findings);
  Monitor monitor;
  *monitor.mutable_targets() = ReadTargets(settings["targets"], findings);
  ReadOps(settings["ops"], monitor, findings);
  const Setting eps = settings["eps"];
  monitor.set_eps(eps.given() ? ReadNonNegative(eps, findings) : kDefaultEps);
  *monitor.mutable_module_ranks() =
      ReadConfigRanges(settings["module_ranks"], kLargestRank, findings);
  ReadSchedule(settings, monitor, findings);
  monitor.set_squash_name(ReadBoolean(settings["squash_name"], findings, /*fallback=*/true));
  for (const auto& [key, set] : kSwitches) (monitor.*set)(ReadBoolean(settings[key], findings));
  monitor.set_forward_only(ReadBoolean(settings["forward_only"], findings));
  monitor.set_backward_only(ReadBoolean(settings["backward_only"], findings));
  if (monitor.forward_only() && monitor.backward_only()) {
    findings.Warn(settings["backward_only"],
                  "and so is \"forward_only\", so no activation is recorded. Remove one of them.");
  }
  *monitor.mutable_cc_distribution() = ReadCollectives(settings["cc_distribution"], findings);
  *monitor.mutable_alert() = ReadAlert(settings["alert"], findings);
  ReadOutput(settings, monitor, findings);
  return monitor;
}

}  // namespace tensortap
