// Reads msprobe's compare.json.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text_file.h"
#include "common/formats/json/json_document.h"
#include "tools/analysis/msprobe/result_files.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxRequestBytes = std::size_t{1} << 20;

const JsonValue* Find(const JsonValue& object, std::string_view key) {
  const auto found = std::ranges::find(object.items, key, &JsonValue::key);
  return found == object.items.end() || found->kind == JsonValue::Kind::kNull ? nullptr : &*found;
}

void KeepListed(const JsonValue* list, std::int64_t Source::* number, Run& run) {
  if (list == nullptr || list->items.empty()) return;
  std::erase_if(run.sources, [&](const Source& source) {
    return std::ranges::count(list->items, absl::StrCat(source.*number), &JsonValue::text) == 0;
  });
}

}  // namespace

absl::StatusOr<Request> Request::Read(const std::string& path) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("Can't use ", path, ": ", why));
  };
  const absl::StatusOr<std::string> text = ReadUserText("The input", path, kMaxRequestBytes);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  const absl::StatusOr<JsonValue> json = ParseJson(*text);
  if (!json.ok()) return refuse(json.status().message());
  if (const JsonValue* const common = Find(*json, "common");
      common != nullptr && common->text == "true") {
    return refuse(
        "\"common\", which compares loose .npy files, is not supported. Compare the dumps that "
        "they belong to.");
  }
  Request request;
  for (const auto& [key, run] :
       {std::pair{"npu_path", &request.tested}, {"bench_path", &request.trusted}}) {
    const JsonValue* const value = Find(*json, key);
    if (value == nullptr || value->kind != JsonValue::Kind::kString)
      return refuse(
          absl::StrCat("it needs \"", key, "\", the path of a dump.json or of a step's folder."));
    absl::StatusOr<Run> found = Run::Find(value->text);
    if (!found.ok()) return refuse(absl::StrCat(key, ": ", found.status().message()));
    *run = *std::move(found);
    KeepListed(Find(*json, "rank_id"), &Source::rank, *run);
    KeepListed(Find(*json, "step_id"), &Source::step, *run);
    if (run->sources.empty())
      return refuse(absl::StrCat(key, R"( has no dump that "rank_id" and "step_id" select.)"));
  }
  if (const JsonValue* const stack = Find(*json, "stack_path");
      stack != nullptr && !stack->text.empty() && request.tested.names_rank) {
    request.tested.sources.front().stack_file = stack->text;
    request.names_stack = true;
  }
  return request;
}

}  // namespace tensortap::analysis
