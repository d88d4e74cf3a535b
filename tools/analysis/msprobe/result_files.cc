#include "tools/analysis/msprobe/result_files.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "common/base/user_text.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/msprobe/diff_files.h"
#include "tools/analysis/msprobe/table_files.h"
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

// Writes the files for each pair of dumps, as the comparison reaches it.
class PairWriter {
 public:
  PairWriter(const Request& request, const ResultOptions& results, bool has_mapping)
      : request_(request), results_(results), has_mapping_(has_mapping) {}

  absl::Status Write(const Alignment& alignment, const Judgement& judgement, const Finding* first) {
    const Dump& tested = alignment.bad.dump;
    const absl::StatusOr<ResultTable> table = ResultTable::Of(alignment, OptionsFor(alignment));
    if (!table.ok()) return table.status();
    const std::string tag = TagOf(tested);
    const std::string stem =
        absl::StrCat(tested.file.ends_with("debug.json") ? "debug_" : "", "compare_result", tag);
    const bool is_absent = first == nullptr || first->cause == Cause::kMissing;
    const Id suspect = is_absent ? kNone : tested.FindCall(first->place.name);
    if (results_.format == Format::kCsv) return WriteCsv(*table, NewPath(stem, ".csv"));
    if (results_.format == Format::kFirstDifference) {
      if (suspect < tested.record_count) {
        differences_[KeyOf(first->place)] =
            DescribeFirstDifference(first->place, table->Titles(), table->RowsOf(suspect));
      }
      return WriteRecordVerdicts(*table, judgement, NewPath(stem, ".json"));
    }
    const auto row = WriteWorkbook(*table, suspect, NewPath(stem, ".xlsx"));
    if (!row.ok() || !results_.advises) return row.status();
    return WriteOutputFile(NewPath(absl::StrCat("advisor", tag), ".txt"), Advice(first, *row));
  }

  // Writes the file that names the first difference of all ranks, if there is one.
  absl::Status Conclude(const Comparison& comparison) {
    if (results_.format != Format::kFirstDifference || comparison.findings.empty())
      return absl::OkStatus();
    const Place& place = comparison.findings.front().place;
    const auto described = differences_.find(KeyOf(place));
    paths_.push_back(fs::path(results_.folder) /
                     absl::StrCat("diff_analyze_", absl::GetCurrentTimeNanos(), ".json"));
    return WriteOutputFile(paths_.back(), described == differences_.end()
                                              ? DescribeFirstDifference(place, {}, {})
                                              : described->second);
  }

  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }

 private:
  using Format = ResultOptions::Format;

  static std::string KeyOf(const Place& place) { return absl::StrCat(place.file, ":", place.name); }

  [[nodiscard]] TableOptions OptionsFor(const Alignment& alignment) const {
    return {
        .edition = results_.edition,
        .pairs_by_structure = results_.is_fuzzy || has_mapping_ || !alignment.is_one_framework(),
        .has_stacks =
            request_.names_stack ? results_.wants_stacks : !alignment.bad.dump.stacks.empty(),
        .highlights = results_.highlights,
        .reads_tensor_files = results_.format != Format::kFirstDifference};
  }

  [[nodiscard]] std::string TagOf(const Dump& tested) const {
    // msprobe 26 uses the folder's own name, which may be "rank" or "proc123".
    const std::string rank = results_.edition == Edition::k8
                                 ? absl::StrCat("rank", tested.rank)
                                 : fs::path(tested.file).parent_path().filename().string();
    return absl::StrCat(request_.tested.names_rank ? "" : "_" + rank,
                        request_.tested.names_step ? "" : absl::StrCat("_step", tested.step));
  }

  const std::string& NewPath(std::string_view stem, std::string_view suffix) {
    return paths_.emplace_back(FreePath(results_.folder, stem, suffix));
  }

  const Request& request_;
  const ResultOptions& results_;
  bool has_mapping_;
  std::vector<std::string> paths_;
  // For each pair's first finding, this holds the text of diff_analyze_*.json.
  absl::flat_hash_map<std::string, std::string> differences_;
};

bool HoldsChecksums(const Run& run) {
  const absl::StatusOr<std::unique_ptr<Dump>> dump = ReadDump(run.sources.front());
  return dump.ok() && ModeOf(**dump) == TableMode::kChecksums;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> WriteCompareResults(const Request& request,
                                                             const ResultOptions& results,
                                                             ComparisonOptions options,
                                                             Comparison& comparison) {
  absl::Status status = MakeFolder(results.folder);
  if (!status.ok()) return status;
  // Whoever records checksums and asks for the first difference means the first bit that differs.
  options.strictness.is_exact =
      results.format == ResultOptions::Format::kFirstDifference && HoldsChecksums(request.tested);
  options.continues_after_divergence = true;
  PairWriter writer(request, results, !options.mapping.empty());
  options.on_pair = [&](const Alignment& alignment, const Judgement& judgement,
                        const Finding* first) {
    if (status.ok() && !alignment.bad.dump.slots.empty())
      status = writer.Write(alignment, judgement, first);
  };
  absl::StatusOr<Comparison> compared = CompareRuns(request.trusted, request.tested, options);
  if (!compared.ok()) return compared.status();
  if (status.ok()) status = writer.Conclude(*compared);
  if (!status.ok()) return status;
  comparison = *std::move(compared);
  return writer.paths();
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
