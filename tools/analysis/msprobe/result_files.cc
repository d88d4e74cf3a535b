#include "tools/analysis/msprobe/result_files.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "common/base/user_text.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"
#include "tools/analysis/msprobe/result_table.h"
#include "tools/analysis/report/output_file.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

absl::Status MakeFolder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return error ? absl::InvalidArgumentError(
                     absl::StrCat("Can't make the folder ", folder, ": ", error.message(), "."))
               : absl::OkStatus();
}

// Returns a path with a timestamp, which is advanced until it names no existing file.
std::string FreePath(const fs::path& folder, std::string_view stem, std::string_view suffix) {
  std::error_code error;
  for (absl::Time time = absl::Now();; time += absl::Seconds(1)) {
    const fs::path path =
        folder / absl::StrCat(stem, "_",
                              absl::FormatTime("%Y%m%d%H%M%S", time, absl::LocalTimeZone()),
                              suffix);
    if (!fs::exists(path, error)) return path;
  }
}

std::string Advice(const Finding* finding, std::optional<std::uint64_t> row) {
  if (finding == nullptr)
    return "Line: NA\nSuspect Nodes: NA\nExpert Advice: No call differs by more than rounding "
           "explains.\n";
  const std::string where =
      finding->place.source
          ? absl::StrCat(" It is called at ", finding->place.source->Location(), ".")
          : "";
  return absl::StrCat("Line: ", row ? absl::StrCat(*row) : "NA",
                      "\nSuspect Nodes: ", EscapeControls(finding->place.name), "\nExpert Advice: ",
                      EscapeControls(absl::StrCat(finding->summary, where,
                                                  finding->hint.empty() ? "" : " ", finding->hint)),
                      "\n");
}

// msprobe's files hold Python's NaN and Infinity.
using JsonWriter = rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::UTF8<>,
                                     rapidjson::CrtAllocator, rapidjson::kWriteNanAndInfFlag>;

void WriteString(std::string_view text, JsonWriter& json) {
  json.String(text.data(), static_cast<rapidjson::SizeType>(text.size()));
}

void WriteList(const char* key, const std::vector<std::string>& texts, JsonWriter& json) {
  json.Key(key);
  json.StartArray();
  for (const std::string& text : texts) WriteString(text, json);
  json.EndArray();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> WriteCompareResults(const Request& request,
                                                             const ResultOptions& results,
                                                             ComparisonOptions options,
                                                             Comparison& comparison) {
  absl::Status status = MakeFolder(results.folder);
  if (!status.ok()) return status;
  std::vector<std::string> paths;
  options.continues_after_divergence = true;
  options.on_pair = [&](const Alignment& alignment, const Judgement&, const Finding* first) {
    const Dump& tested = alignment.bad.dump;
    if (!status.ok() || tested.slots.empty()) return;
    const TableOptions table{
        .pairs_by_structure =
            results.is_fuzzy || !options.mapping.empty() || !alignment.is_one_framework(),
        .has_stacks = request.names_stack ? results.wants_stacks : !tested.stacks.empty(),
        .highlights = results.highlights};
    const std::string tag =
        absl::StrCat(request.tested.names_rank ? "" : absl::StrCat("_rank", tested.rank),
                     request.tested.names_step ? "" : absl::StrCat("_step", tested.step));
    const bool is_absent = first == nullptr || first->cause == Cause::kMissing;
    paths.push_back(FreePath(
        results.folder,
        absl::StrCat(tested.file.ends_with("debug.json") ? "debug_" : "", "compare_result", tag),
        ".xlsx"));
    const auto row = WriteResultTable(
        alignment, table, is_absent ? kNone : tested.FindCall(first->place.name), paths.back());
    status = row.status();
    if (!status.ok() || !results.advises) return;
    paths.push_back(FreePath(results.folder, absl::StrCat("advisor", tag), ".txt"));
    status = WriteOutputFile(paths.back(), Advice(first, *row));
  };
  absl::StatusOr<Comparison> compared = CompareRuns(request.trusted, request.tested, options);
  if (!compared.ok()) return compared.status();
  if (!status.ok()) return status;
  comparison = *std::move(compared);
  return paths;
}

absl::StatusOr<std::string> WriteAnomalyFile(const NanOrigin& origin, const std::string& folder) {
  const Place& place = origin.place;
  rapidjson::StringBuffer text;
  JsonWriter json(text);
  json.StartObject();
  json.Key(absl::StrCat("rank_", place.rank).c_str());
  json.StartArray();
  json.StartObject();
  json.Key("op_name");
  WriteString(place.name, json);
  json.Key("data_info");
  json.StartObject();
  const auto copy_record = [&](std::string_view name, const Json& record) {
    if (name != place.name) return;
    for (const char* key : {"input_args", "input_kwargs", "input", "output"}) {
      const Json& part = MemberOf(record, key);
      if (part.IsNull()) continue;
      json.Key(key);
      part.Accept(json);
    }
  };
  absl::Status status =
      place.file.ends_with(".json")
          ? ForEachMember(
                place.file, {}, [](std::string_view, const Json&) {}, "data", copy_record)
          : absl::OkStatus();
  if (status.ok()) status = MakeFolder(folder);
  std::vector<std::string> scopes = place.parents;
  scopes.push_back(place.name);
  json.EndObject();
  WriteList("construct_info", scopes, json);
  WriteList("stack_info", place.stack, json);
  json.EndObject();
  json.EndArray();
  json.EndObject();
  std::string path =
      fs::path(folder) / absl::StrCat("anomaly_analyze_", absl::GetCurrentTimeNanos(), ".json");
  if (status.ok()) status = WriteOutputFile(path, absl::StrCat(text.GetString(), "\n"));
  if (!status.ok()) return status;
  return path;
}

}  // namespace tensortap::analysis
