#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/user_text.h"
#include "common/config/format_config.h"
#include "tools/cli/run/run_messages.h"

namespace tensortap {
namespace {

using v1::Config;

constexpr std::size_t kMaxListBytes = 60;

// Returns a phrase such as "every step", "step 3" or "steps 0-2, 10".
std::string Selected(std::string_view noun,
                     const google::protobuf::RepeatedPtrField<Config::Range>& ranges) {
  if (ranges.empty()) return absl::StrCat("every ", noun);
  const auto append = [](std::string* out, const Config::Range& range) {
    absl::StrAppend(out, range.first());
    if (range.last() != range.first()) absl::StrAppend(out, "-", range.last());
  };
  const bool is_one = ranges.size() == 1 && ranges[0].first() == ranges[0].last();
  return absl::StrCat(noun, is_one ? " " : "s ",
                      Abbreviated(absl::StrJoin(ranges, ", ", append), kMaxListBytes));
}

std::string Destination(const Config& config) {
  if (!config.checker_address().empty()) {
    return absl::StrCat("the checker at ", config.checker_address());
  }
  const char* const remote = std::getenv("TENSORTAP_REMOTE");
  if (remote == nullptr || *remote == '\0') return config.dump_path();
  return absl::StrCat(config.dump_path(), " on ", remote);
}

std::string Size(std::uint64_t bytes) {
  auto size = static_cast<double>(bytes);
  for (const char* unit : {"bytes", "KiB", "MiB", "GiB"}) {
    if (size < 1024) return absl::StrFormat("%.4g %s", size, unit);
    size /= 1024;
  }
  return absl::StrFormat("%.4g TiB", size);
}

std::string Bounds(const OutputLimits& limits) {
  std::string text;
  if (limits.keep_steps != 0) {
    absl::StrAppend(&text, " Each process keeps its last ", Counted(limits.keep_steps, "step"),
                    ".");
  }
  if (limits.max_bytes != 0) {
    absl::StrAppend(&text, " A process stops recording at ", Size(limits.max_bytes), ".");
  }
  if (!limits.min_free_bytes) {
    text +=
        " Recording pauses while it would leave less than 5% of the disk free, or 100 GiB if that "
        "is less.";
  } else if (*limits.min_free_bytes != 0) {
    absl::StrAppend(&text, " Recording pauses while it would leave less than ",
                    Size(*limits.min_free_bytes), " free.");
  } else if (text.empty()) {
    text = " Nothing bounds the dump's size.";
  }
  return text;
}

}  // namespace

std::string AnnounceRun(const Config& config, const OutputLimits& limits) {
  if (config.idle())
    return "Recording nothing until `tensortap dump` or `tensortap set` switches recording on.";
  const bool is_filtered = !config.list().empty() || !config.scope().empty();
  return EscapeControls(
      absl::StrCat("Recording ", Selected("step", config.steps()), " of ",
                   Selected("rank", config.ranks()), " (task ", TaskName(config.task()), ", level ",
                   LevelName(config.level()), is_filtered ? ", selected calls only)" : ")",
                   config.task() == Config::TASK_FLIGHT
                       ? " in memory. If something goes wrong, the last steps are written"
                       : "",
                   " to ", Destination(config), ".", Bounds(limits)));
}

}  // namespace tensortap
