#include "common/config/host_settings.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/config/format_config.h"
#include "common/config/tasks.h"
#include "common/config/values.h"
#include "proto/abi/gate.h"
#include "proto/abi/statistics.h"

namespace tensortap {
namespace {

using v1::Config;

v1::HostSettings::Slice ReadSlice(const Setting& object, ConfigFindings& findings) {
  constexpr CountRule kAxis = {.fallback = 0, .least = 0, .most = kMaxTensorRank - 1};
  constexpr CountRule kLength = {.fallback = 0, .least = 0};
  constexpr CountRule kIndex = {.fallback = 0, .least = -kLargestStep};
  const Settings settings = Settings::Of(object, {"dim", "size", "begin", "end"}, findings);
  v1::HostSettings::Slice slice;
  slice.set_dim(static_cast<int>(ReadCount(settings["dim"], kAxis, findings)));
  if (settings["size"].given()) slice.set_size(ReadCount(settings["size"], kLength, findings));
  slice.set_begin(ReadCount(settings["begin"], kIndex, findings));
  if (settings["end"].given()) slice.set_end(ReadCount(settings["end"], kIndex, findings));
  return slice;
}

void ReadSlices(const Settings& task, v1::HostSettings& host, ConfigFindings& findings) {
  const Setting slices = task["slice"];
  for (const JsonValue& item : ItemsOf(slices)) {
    // msprobe's sample configs have an empty object as a placeholder.
    if (item.kind == JsonValue::Kind::kObject && item.items.empty()) continue;
    *host.add_slice() = ReadSlice({slices.origin, slices.name, &item}, findings);
  }
  const NameList requests = ReadNames(task["request_id"], findings);
  if (requests.size() > 1) findings.Refuse(task["request_id"], "but must name one request.");
  if (!requests.empty()) host.set_request_id(requests[0]);
}

void ReadTokens(const Settings& top, const Config& config, v1::HostSettings& host,
                ConfigFindings& findings) {
  host.set_tokens(ReadBoolean(top["tokens"], findings));
  const Setting axis = top["token_axis"];
  if (!host.tokens()) {
    if (axis.given()) findings.Warn(axis, "which is ignored without \"tokens\": true.");
    return;
  }
  constexpr CountRule kAxis = {.fallback = 1, .least = 0, .most = 1};
  if (axis.given()) host.set_token_axis(static_cast<int>(ReadCount(axis, kAxis, findings)));
  const Config::Level level = config.level();
  if (level != Config::LEVEL_STATE && level != Config::LEVEL_L0 && level != Config::LEVEL_MIX) {
    findings.Refuse(top["tokens"], absl::StrCat("which can't be used at level ", LevelName(level),
                                                ". Choose the level state, L0 or mix."));
  }
  const Config::Task task = config.task();
  if (task != Config::TASK_STATISTICS && task != Config::TASK_TENSOR &&
      task != Config::TASK_FLIGHT) {
    findings.Refuse(top["tokens"],
                    absl::StrCat("which can't be used with the task ", TaskName(task),
                                 ". Choose statistics, tensor or flight."));
  }
}

}  // namespace

void ReadHostSettings(const Settings& top, const Settings& task, Config& config,
                      ConfigFindings& findings) {
  v1::HostSettings host;
  host.set_watches_file(top["dump_enable"].given());
  *host.mutable_custom_op_namespaces() = ReadNames(top["custom_op_namespaces"], findings);
  *host.mutable_custom_api() = ReadNames(task["custom_api"], findings);
  ReadTokens(top, config, host, findings);
  if (RecordsCalls(config.level())) {
    ReadSlices(task, host, findings);
  } else {
    for (const std::string_view key : {"slice", "request_id"}) {
      if (ItemsOf(task[key]).empty()) continue;
      findings.Warn(task[key], absl::StrCat("which is ignored at level ", LevelName(config.level()),
                                            ". It works at L0, L1 and mix."));
    }
  }
  if (host.ByteSizeLong() != 0) *config.mutable_host() = host;
  if (FormatHostSettings(config).size() >= kMaxHostSettingsBytes) {
    findings.Refuse(top["dump_path"].origin,
                    "slice, request_id, custom_api and custom_op_namespaces together take over "
                    "16 KiB. Use fewer entries.");
  }
}

}  // namespace tensortap
