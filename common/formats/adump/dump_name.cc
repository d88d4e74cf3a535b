#include "common/formats/adump/dump_name.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/formats/json/json_text.h"

namespace tensortap::adump {
namespace {

using Words = std::span<const std::string_view>;

std::optional<std::uint64_t> Number(std::string_view word) {
  std::uint64_t number = 0;
  if (!std::ranges::all_of(word, absl::ascii_isdigit) || !absl::SimpleAtoi(word, &number)) {
    return std::nullopt;
  }
  return number;
}

// Reads the runtime's own folders, and returns the rest of the path. The rest has several parts if
// a captured kernel's name holds slashes.
Words ReadFolders(Words parts, DumpName& name) {
  constexpr std::size_t kTimeDigits = 14;
  for (std::size_t end = parts.size() - 1; end >= 2; --end) {
    if (parts[end - 2].size() != kTimeDigits || !Number(parts[end - 2]) ||
        !Number(parts[end - 1])) {
      continue;
    }
    name.device = Number(parts[end - 1]);
    return parts.subspan(end);
  }
  return parts.last(1);
}

// Reads the folders that name a graph op's model and iteration, and returns the rest of the path.
Words ReadModelFolders(Words parts, DumpName& name) {
  const std::size_t count = parts.size();
  if (count < 4 || !Number(parts[count - 3]) || !Number(parts[count - 2])) return parts;
  name.model_name = absl::StrJoin(parts.first(count - 3), "/");
  name.model_id = Number(parts[count - 3]);
  name.iteration = Number(parts[count - 2]);
  return parts.last(1);
}

// A captured kernel's name may end in numbers too, but no device's number exceeds a timestamp.
bool EndsInSubTask(Words words) {
  if (words.size() < 9) return false;
  const Words last = words.last(7);
  for (std::size_t place = 0; place < last.size(); ++place) {
    if (!Number(last[place]) && (place != 3 || last[place] != "FFTSPLUS")) return false;
  }
  return last[3] == "FFTSPLUS" || Number(last[2]) > Number(last[6]);
}

bool ReadWords(Words words, DumpName& name) {
  if (EndsInSubTask(words)) {
    name.sub_task = absl::StrJoin(words.last(4), ".");
    words = words.first(words.size() - 4);
  }
  if (words.size() < 5 || words[0].empty() ||
      !std::ranges::all_of(words.last(3), [](auto word) { return Number(word).has_value(); })) {
    return false;
  }
  name.task_id = *Number(words[words.size() - 3]);
  name.stream_id = *Number(words[words.size() - 2]);
  name.timestamp = *Number(words.back());
  words = words.first(words.size() - 3);
  if (words.size() > 2) name.counter = Number(words.back());
  if (name.counter) words = words.first(words.size() - 1);
  name.op_type = words[0];
  name.op_name = absl::StrJoin(words.subspan(1), ".");
  return true;
}

}  // namespace

absl::StatusOr<DumpName> ParseDumpName(std::string_view path) {
  DumpName name;
  if (absl::ConsumeSuffix(&path, ".csv")) name.content = Content::kStatistics;
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  const Words own = ReadFolders(parts, name);
  if (absl::StrContains(absl::StrJoin(own, "/"), "../")) {
    return absl::InvalidArgumentError(
        "the kernel's name holds \"../\", which could lead out of the dump's folder");
  }
  const std::string file = absl::StrJoin(ReadModelFolders(own, name), "/");
  const std::vector<std::string_view> words = absl::StrSplit(file, '.');
  if (!ReadWords(words, name)) {
    return absl::InvalidArgumentError(
        "the name is not of the form <type>.<name>.<task>.<stream>.<time>");
  }
  name.stem = AsFileName(file);
  if (name.content == Content::kTensors && name.op_type == "Opdebug") {
    name.content = Content::kOverflow;
  }
  return name;
}

std::string AsFileName(std::string_view text) {
  std::string name = SingleLine(text, '_');
  std::ranges::replace(name, '/', '_');
  if (name.empty() || name == "." || name == "..") name.insert(0, "_");
  return name;
}

}  // namespace tensortap::adump
