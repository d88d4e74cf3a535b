// The input is a config.json, a monitor's config, or the object "run_ut".
#include "common/config/check_settings.h"
#include "common/config/format_config.h"
#include "common/config/gate_compiler.h"
#include "common/config/monitor_settings.h"
#include "common/config/read_config.h"
#include "test/fuzz/targets.h"

namespace tensortap::testing {
namespace {

void ReadAsChecks(std::string_view input) {
  const absl::StatusOr<JsonValue> document = ParseJson(input);
  if (!document.ok() || document->kind != JsonValue::Kind::kObject) return;
  const std::string origin = "checks.json";
  v1::Config config;
  ConfigFindings monitor;
  *config.mutable_monitor() = ReadMonitorSettings(*document, origin, monitor);
  Insist(!monitor.status().ok() || ParseJson(FormatCheckSettings(config)).ok(),
         "a monitor's settings are JSON");
  ConfigFindings checker;
  *config.mutable_accuracy() = ReadAccuracySettings({origin, "run_ut", &*document}, checker);
  Insist(!checker.status().ok() || ParseJson(FormatCheckSettings(config)).ok(),
         "a checker's settings are JSON");
}

bool Run(std::string_view input) {
  ReadAsChecks(input);
  const absl::StatusOr<CheckedConfig> checked = ParseConfig(input, "config.json");
  if (!checked.ok()) {
    Insist(absl::IsInvalidArgument(checked.status()), "a bad config is the user's to mend");
    return false;
  }
  CompileGate(checked->config).IgnoreError();
  const std::string text = FormatConfig(checked->config);
  const absl::StatusOr<CheckedConfig> again = ParseConfig(text, "config.json");
  Insist(again.ok() && FormatConfig(again->config) == text, "a config reads back as itself");
  return true;
}

std::vector<std::string> Seeds() {
  return {
      R"({"task": "statistics", "dump_path": "/out", "rank": [0, "2-3"], "step": "1-4", /* a */
          "level": "mix", "async_dump": false, "statistics": {"list": ["Linear", "\u00e9"],
          "scope": ["Torch.add.0.forward", "Torch.mul.1.forward"], "tensor_list": ["conv"],
          "data_mode": ["forward", "output"], "summary_mode": "md5",}})",
      R"j({"task": "statistics", "level": "L2", "dump_path": "/out", "statistics": {"device": "host",
          "list": ["name-regex(Default/.+)", "MatMul"], "summary_mode": ["max", "l2norm"]}})j",
      R"({"task": "overflow_check", "dump_path": "/o", "overflow_check": {"overflow_nums": -1}})",
      R"({"task": "flight", "dump_path": "/o", "flight": {"window": 5, "max_memory": "1.5G",
          "spike_factor": 2.5, "hang_seconds": false, "command": "true", "webhook": "http://a/b"}})",
      R"({"task": "grad_probe", "dump_path": "/o", "grad_probe": {"grad_level": "L2",
          "param_list": ["w"], "bounds": [-1, 0.5, 1e3]}})",
      R"({"task": "free_benchmark", "dump_path": "/o", "free_benchmark": {"pert_mode": "to_cpu",
          "fuzz_stage": "backward", "if_preheat": true, "max_sample": 3, "list": ["mm"]}})",
      R"({"task": "tensor", "dump_path": "/o", "tensor": {"online_run_ut": true, "host": "::1",
          "port": 9, "tls_path": "/keys"}})",
      R"({"dump_path": "/o", "targets": {"1:fc": {}}, "ops": ["min", "zeros"], "eps": 1e-3,
          "module_ranks": [0, "2-3"], "cc_distribution": {"enable": true, "cc_codeline": ["a"]},
          "alert": {"rules": [{"rule_name": "AnomalyNan", "args": {"threshold": 5}}]},
          "is_online": true, "host": "h", "rank_list": ["0-3"], "white_list": ["mm"]})",
      "\xef\xbb\xbf{\"Task\": \"Tensor\",\r\n\"dump_path\": \"/o\", \"tensor\": {\"list\": []}}"};
}

}  // namespace

FuzzTarget ConfigTarget() { return {.run = Run, .seeds = Seeds}; }

}  // namespace tensortap::testing
