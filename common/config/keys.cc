#include "common/config/keys.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/spelling.h"
#include "common/base/user_text.h"
#include "common/config/tasks.h"

namespace tensortap {
namespace {

using KeyList = std::vector<std::string_view>;

KeyList KeysOf(std::string_view task) {
  if (task.empty()) {
    KeyList keys = {"task",
                    "dump_path",
                    "level",
                    "step",
                    "rank",
                    "async_dump",
                    "enable_dataloader",
                    "dump_enable",
                    "risk_level",
                    "extra_info",
                    "custom_op_namespaces",
                    "tokens",
                    "token_axis",
                    "precision",
                    "load",
                    "run_ut",
                    "acc_check"};
    for (const std::string_view name : ConfigTaskNames()) keys.push_back(name);
    return keys;
  }
  if (task == "grad_probe") return {"grad_level", "param_list", "bounds"};
  KeyList keys = {"scope", "list", "data_mode"};
  if (task == "statistics" || task == "tensor") {
    keys.insert(keys.end(), {"slice", "request_id", "custom_api"});
  }
  if (task == "statistics") {
    keys.insert(keys.end(), {"summary_mode", "tensor_list", "device", "precision"});
  } else if (task == "tensor") {
    keys.insert(keys.end(),
                {"summary_mode", "bench_path", "diff_nums", "file_format", "online_run_ut",
                 "online_run_ut_recompute", "nfs_path", "host", "port", "tls_path"});
  } else if (task == "overflow_check") {
    keys.insert(keys.end(), {"overflow_nums", "check_mode"});
  } else if (task == "nan_check") {
    keys.emplace_back("tensor_list");
  } else if (task == "flight") {
    keys.insert(keys.end(), {"summary_mode", "window", "max_memory", "spike_factor", "hang_seconds",
                             "command", "webhook"});
  } else if (task == "free_benchmark") {
    keys.insert(keys.end(), {"pert_mode", "fuzz_device", "fuzz_stage", "fuzz_level", "handler_type",
                             "if_preheat", "preheat_step", "max_sample"});
  }
  return keys;
}

// JSON has no comments, so people write them as keys.
bool IsRemark(std::string_view key) {
  constexpr std::array<std::string_view, 3> kRemarks = {"comment", "comments", "description"};
  return key.starts_with("//") || key.starts_with('#') || key == "$schema" ||
         FindWord(key, kRemarks).has_value();
}

// Returns a phrase that says where the key belongs, or nothing if no object has such a key.
std::optional<std::string> ProperPlaceOf(std::string_view key) {
  if (FindWord(key, KeysOf(""))) return "at the top level";
  const KeyList tasks = ConfigTaskNames();
  KeyList owners;
  for (const std::string_view task : tasks) {
    if (FindWord(key, KeysOf(task))) owners.push_back(task);
  }
  if (owners.empty()) return std::nullopt;
  if (owners.size() == tasks.size() - 1) {  // Every task but grad_probe has the filters.
    return absl::StrFormat(R"(in the object named after the task, as in "statistics": {%s: ...})",
                           QuoteJson(key));
  }
  return absl::StrCat("in the object of the task \"", absl::StrJoin(owners, "\" or \""), "\"");
}

std::string Advice(std::string_view key, const KeyList& known_here) {
  if (const std::optional<std::string> place = ProperPlaceOf(key)) {
    return absl::StrCat("It belongs ", *place, ".");
  }
  KeyList known = known_here;
  for (const std::string_view task : {"", "statistics", "overflow_check"}) {
    const KeyList others = KeysOf(task);
    known.insert(known.end(), others.begin(), others.end());
  }
  const std::optional<std::string_view> nearest = NearestWord(key, known);
  if (!nearest) return absl::StrCat("The keys here are ", absl::StrJoin(known_here, ", "), ".");
  if (FindWord(*nearest, known_here)) return absl::StrCat("Did you mean \"", *nearest, "\"?");
  return absl::StrCat("Did you mean \"", *nearest, "\", ", ProperPlaceOf(*nearest).value_or(""),
                      "?");
}

std::string AdviceAmong(std::string_view key, const KeyList& known) {
  if (const auto nearest = NearestWord(key, known)) {
    return absl::StrCat("Did you mean \"", *nearest, "\"?");
  }
  return absl::StrCat("The keys here are ", absl::StrJoin(known, ", "), ".");
}

void ReportRepeat(const Setting& first, const JsonValue& second, ConfigFindings& findings) {
  if (first.value->HasSameContent(second)) {
    findings.Warn(first, "and is given twice. Remove one.");
  } else {
    findings.Refuse(first, absl::StrCat("and is given again as ", second.Show(), ". Remove one."));
  }
}

}  // namespace

Settings::Settings(std::string_view task)
    : name_(task), keys_(KeysOf(task)), suggests_other_objects_(true) {}

Settings Settings::Of(const Setting& object, KeyList keys, ConfigFindings& findings) {
  Settings settings(object.name, std::move(keys));
  if (!object.given()) return settings;
  if (object.value->kind == JsonValue::Kind::kObject) {
    settings.Add(*object.value, object.origin, findings);
  } else {
    findings.Refuse(object, absl::StrCat("but must be an object, with the keys ",
                                         absl::StrJoin(settings.keys_, ", "), "."));
  }
  return settings;
}

void Settings::Add(const JsonValue& object, const std::string& origin, ConfigFindings& findings) {
  const auto advise = suggests_other_objects_ ? Advice : AdviceAmong;
  const std::string prefix = name_.empty() ? "" : name_ + ".";
  std::map<std::string_view, Setting> added;
  for (const JsonValue& member : object.items) {
    if (const std::optional<std::size_t> index = FindWord(member.key, keys_)) {
      const std::string_view key = keys_[*index];
      const auto [entry, is_new] =
          added.try_emplace(key, Setting{origin, absl::StrCat(prefix, key), &member});
      if (!is_new) ReportRepeat(entry->second, member, findings);
    } else if (!IsRemark(member.key) && findings.warnings().size() <= ConfigFindings::kMaxLines) {
      findings.Warn(origin,
                    absl::StrCat("the key ", QuoteJson(prefix + Abbreviated(member.key, 80)),
                                 " is ignored. ", advise(member.key, keys_)));
    }
  }
  for (auto& [key, setting] : added) {
    if (setting.given()) settings_[std::string(key)] = std::move(setting);
  }
}

Setting Settings::operator[](std::string_view key) const {
  const auto found = settings_.find(key);
  return found == settings_.end() ? Setting{} : found->second;
}

}  // namespace tensortap
