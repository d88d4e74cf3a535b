#include "hooks/ascend/dump_config.h"

#include <cstdio>
#include <utility>

#include "hooks/ascend/kernel_choice.h"

namespace tensortap::ascend {
namespace {

constexpr std::size_t kMaxIterationItems = 100;
// No config can name a step as high as this.
constexpr std::int64_t kFarStep = std::int64_t{1} << 62;

constexpr std::pair<int, std::string_view> kStatisticNames[] = {
    {TT_STATISTIC_MAX, "Max"},
    {TT_STATISTIC_MIN, "Min"},
    {TT_STATISTIC_MEAN, "Avg"},
    {TT_STATISTIC_NORM, "L2norm"},
    {TT_STATISTIC_NAN_COUNT, "Nan"},
    {TT_STATISTIC_NEGATIVE_INF_COUNT, "Negative Inf"},
    {TT_STATISTIC_POSITIVE_INF_COUNT, "Positive Inf"}};

std::vector<std::string> TextsOf(const SessionCalls& calls, tt_text_setting setting) {
  std::vector<std::string> texts;
  char unused = 0;
  while (const auto size =
             calls.get_text_setting(calls.session, setting, texts.size(), &unused, 1)) {
    std::string text(size, '\0');
    calls.get_text_setting(calls.session, setting, texts.size(), text.data(), size + 1);
    texts.push_back(std::move(text));
  }
  return texts;
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char each : text) {
    if (each == '"' || each == '\\' || static_cast<unsigned char>(each) < ' ') {
      char escape[sizeof "\\u0000"];
      std::snprintf(escape, sizeof escape, "\\u%04x", static_cast<unsigned char>(each));
      quoted += escape;
    } else {
      quoted += each;
    }
  }
  return quoted + '"';
}

std::string ArrayOf(const std::vector<std::string>& texts) {
  std::string items;
  for (const std::string& text : texts) items += (items.empty() ? "" : ", ") + Quoted(text);
  return '[' + items + ']';
}

std::string_view ModeName(int data_mode) {
  if ((data_mode & TT_MODE_INPUT) == 0) return "output";
  return (data_mode & TT_MODE_OUTPUT) == 0 ? "input" : "all";
}

}  // namespace

DumpConfig DumpConfig::Of(const SessionCalls& calls, std::span<const char* const> graph_kernels) {
  DumpConfig config;
  config.checks_overflow = calls.ChecksOverflow();
  if (config.checks_overflow) return config;
  config.data_mode = calls.Setting(TT_SETTING_DATA_MODE);
  config.statistics = calls.Setting(TT_SETTING_KERNEL_STATISTICS);
  if (auto names = TextsOf(calls, TT_TEXT_KERNEL_NAME); !names.empty()) {
    config.layers = std::move(names);
  } else {
    config.layers = ChooseKernels(TextsOf(calls, TT_TEXT_KERNEL_PATTERN), graph_kernels);
  }
  return config;
}

std::string DumpConfig::ToJson(std::string_view dump_path) const {
  std::string json = R"({"dump": {"dump_path": )" + Quoted(dump_path);
  const auto add = [&json](std::string_view key, const std::string& value) {
    json += ", " + Quoted(key) + ": " + value;
  };
  if (checks_overflow) {
    add("dump_debug", Quoted("on"));
    return json + "}}\n";
  }
  add("dump_op_switch", Quoted("on"));
  add("dump_mode", Quoted(ModeName(data_mode)));
  add("dump_data", Quoted(statistics == 0 ? "tensor" : "stats"));
  std::vector<std::string> wanted;
  for (const auto& [bit, name] : kStatisticNames) {
    if ((statistics & bit) != 0) wanted.emplace_back(name);
  }
  if (!wanted.empty()) add("dump_stats", ArrayOf(wanted));
  if (!iterations.empty()) add("dump_step", Quoted(iterations));
  if (layers) {
    // An empty list would select every kernel.
    add("dump_list", R"([{"layer": )" + (layers->empty() ? R"([""])" : ArrayOf(*layers)) + "}]");
  } else {
    add("dump_list", "[]");
  }
  return json + "}}\n";
}

std::string SelectedIterations(const SessionCalls& calls, std::int64_t first_step) {
  const auto next = [&](std::int64_t from) {
    return calls.next_selected_step(calls.session, from);
  };
  if (next(kFarStep) == kFarStep) return "";
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (std::int64_t step = next(first_step); step >= 0;) {
    const std::int64_t end = calls.next_skipped_step(calls.session, step);
    if (end <= step) break;
    // Past the runtime's limit, the last range covers the gaps too.
    if (ranges.size() < kMaxIterationItems) ranges.emplace_back(step - first_step, 0);
    ranges.back().second = end - 1 - first_step;
    step = next(end);
  }
  std::string text;
  for (const auto& [first, last] : ranges) {
    text += (text.empty() ? "" : "|") + std::to_string(first);
    if (last != first) text += '-' + std::to_string(last);
  }
  return text;
}

}  // namespace tensortap::ascend
