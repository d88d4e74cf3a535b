// The input is a config.json.
#include "proto/config/format_config.h"
#include "proto/config/gate_compiler.h"
#include "proto/config/read_config.h"
#include "test/fuzz/targets.h"

namespace tensortap::testing {
namespace {

bool Run(std::string_view input) {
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
      "\xef\xbb\xbf{\"Task\": \"Tensor\",\r\n\"dump_path\": \"/o\", \"tensor\": {\"list\": []}}"};
}

}  // namespace

FuzzTarget ConfigTarget() { return {.run = Run, .seeds = Seeds}; }

}  // namespace tensortap::testing
