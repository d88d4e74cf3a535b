#include "common/formats/manifest/manifest.h"

#include <concepts>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/formats/json/json_document.h"
#include "common/formats/json/json_text.h"
#include "proto/version.h"
#include "rapidjson/prettywriter.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"

namespace tensortap {
namespace {

// A value that is JSON text already.
struct RawJson {
  std::string_view text;
};

// Writes values of any of the manifest's types through one of RapidJSON's writers.
template <typename Writer>
class JsonBuilder {
 public:
  template <typename Value>
  void Member(std::string_view key, const Value& value) {
    writer_.Key(key.data(), key.size());
    Write(value);
  }

  void Write(RawJson json) {
    writer_.RawValue(json.text.data(), json.text.size(), rapidjson::kStringType);
  }
  // Names may hold bytes that aren't UTF-8. RapidJSON can't escape those as Python does.
  void Write(std::string_view text) { Write(RawJson{Quoted(text)}); }
  void Write(std::same_as<bool> auto value) { writer_.Bool(value); }
  void Write(std::signed_integral auto number) { writer_.Int64(number); }
  void Write(std::same_as<std::uint64_t> auto number) { writer_.Uint64(number); }

  template <typename Value>
  void Write(const std::optional<Value>& value) {
    if (value) return Write(*value);
    writer_.Null();
  }

  template <typename Item>
  void Write(const std::vector<Item>& items) {
    writer_.StartArray();
    for (const Item& item : items) Write(item);
    writer_.EndArray();
  }

  template <typename Object>
    requires requires(JsonBuilder& json, const Object& object) { WriteMembers(json, object); }
  void Write(const Object& object) {
    writer_.StartObject();
    WriteMembers(*this, object);
    writer_.EndObject();
  }

  Writer& writer() { return writer_; }
  [[nodiscard]] std::string text() const { return {buffer_.GetString(), buffer_.GetSize()}; }

 private:
  rapidjson::StringBuffer buffer_;
  Writer writer_{buffer_};
};

using CompactJson = JsonBuilder<rapidjson::Writer<rapidjson::StringBuffer>>;

void WriteMembers(CompactJson& json, const RunningCall& call) {
  json.Member("call", RawJson{call.name});
  json.Member("stack", RawJson{call.frames});
}

void WriteMembers(CompactJson& json, const Gap& gap) {
  json.Member("reason", gap.reason);
  json.Member("detail", gap.detail);
  if (gap.count != 0) json.Member("count", gap.count);
  if (!gap.examples.empty()) json.Member("examples", gap.examples);
}

void WriteMembers(CompactJson& json, const UnseenWork& work) {
  json.Member("what", work.what);
  json.Member("where", work.where.empty() ? std::nullopt : std::optional(work.where));
  json.Member("count", work.count);
}

void WriteMembers(CompactJson& json, const UnmatchedFilter& filter) {
  json.Member("key", filter.key);
  json.Member("entry", filter.entry);
  json.Member("nearest", filter.nearest);
}

void WriteMembers(CompactJson& json, const FileSummary& file) {
  json.Member("name", file.name);
  json.Member("bytes", file.bytes);
  json.Member("crc32", absl::StrCat(absl::Hex(file.crc32, absl::kZeroPad8)));
}

void WriteMembers(CompactJson& json, const OverflowCheck& check) {
  json.Member("calls_checked", check.calls_checked);
  json.Member("reached_limit", check.reached_limit);
}

std::string ToJson(const auto& value) {
  CompactJson json;
  json.Write(value);
  return json.text();
}

template <typename Item>
std::vector<std::string> EachToJson(const std::vector<Item>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const Item& item : items) texts.push_back(ToJson(item));
  return texts;
}

std::vector<RawJson> AsRawJson(const std::vector<std::string>& texts) {
  std::vector<RawJson> values;
  values.reserve(texts.size());
  for (const std::string& text : texts) values.push_back({text});
  return values;
}

}  // namespace

std::string GapToJson(const Gap& gap) { return ToJson(gap); }

ManifestDraft::ManifestDraft(const Manifest& manifest)
    : job_(ToJson(manifest.job)),
      rank_(ToJson(manifest.rank)),
      step_(ToJson(manifest.step)),
      unwritten_steps_(ToJson(manifest.unwritten_steps)),
      flight_(manifest.flight),
      coverage_({{"world_size", ToJson(manifest.world_size)},
                 {"previous_step", ToJson(manifest.previous_step)},
                 {"filters", manifest.filters}}),
      missing_(EachToJson(manifest.missing)),
      unseen_(EachToJson(manifest.unseen)),
      unmatched_filters_(EachToJson(manifest.unmatched_filters)) {
  if (manifest.overflow_check) {
    coverage_.emplace_back("overflow_check", ToJson(*manifest.overflow_check));
  }
}

std::optional<ManifestDraft> ManifestDraft::FromLines(std::string_view lines) {
  ManifestDraft draft;
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const std::string_view text = line.substr(1);
    if (line[0] == 'j') draft.job_ = text;
    if (line[0] == 'r') draft.rank_ = text;
    if (line[0] == 's') draft.step_ = text;
    if (line[0] == 'w') draft.unwritten_steps_ = text;
    if (line[0] == 'c') draft.flight_ = text;
    if (line[0] == 'x')
      draft.coverage_.push_back(
          absl::StrSplit(absl::StripPrefix(text, "\""), absl::MaxSplits("\": ", 1)));
    if (line[0] == 'm') draft.missing_.emplace_back(text);
    if (line[0] == 'u') draft.unseen_.emplace_back(text);
    if (line[0] == 'f') draft.unmatched_filters_.emplace_back(text);
  }
  if (draft.job_.empty() || draft.rank_.empty() || draft.step_.empty() ||
      draft.unwritten_steps_.empty()) {
    return std::nullopt;
  }
  return draft;
}

std::string ManifestDraft::ToLines() const {
  std::string lines = absl::StrCat("j", job_, "\nr", rank_, "\ns", step_, "\nw", unwritten_steps_);
  if (!flight_.empty()) absl::StrAppend(&lines, "\nc", flight_);
  for (const auto& [key, text] : coverage_) absl::StrAppend(&lines, "\nx\"", key, "\": ", text);
  for (const std::string& text : missing_) absl::StrAppend(&lines, "\nm", text);
  for (const std::string& text : unseen_) absl::StrAppend(&lines, "\nu", text);
  for (const std::string& text : unmatched_filters_) absl::StrAppend(&lines, "\nf", text);
  return lines;
}

void ManifestDraft::AddGap(const Gap& gap) { missing_.push_back(ToJson(gap)); }

void ManifestDraft::RemoveGaps(std::string_view reason) {
  std::erase_if(missing_, [&](const std::string& text) {
    const absl::StatusOr<JsonValue> gap = ParseJson(text);
    return gap.ok() && !gap->items.empty() && gap->items.front().text == reason;
  });
}

std::string ManifestDraft::Format(const StitchedFiles& stitched) const {
  JsonBuilder<rapidjson::PrettyWriter<rapidjson::StringBuffer>> json;
  json.writer().SetIndent(' ', 1).StartObject();
  json.Member("format_version", kManifestFormatVersion);
  json.Member("tool_version", kVersion);
  json.Member("job", RawJson{job_});
  json.Member("rank", RawJson{rank_});
  json.Member("step", RawJson{step_});
  for (const auto& [key, text] : coverage_) json.Member(key, RawJson{text});
  json.Member("complete", is_complete());
  json.Member("missing", AsRawJson(missing_));
  json.Member("running", AsRawJson(EachToJson(stitched.running)));
  json.Member("unseen", AsRawJson(unseen_));
  json.Member("unmatched_filters", AsRawJson(unmatched_filters_));
  json.Member("unwritten_steps", RawJson{unwritten_steps_});
  if (!flight_.empty()) json.Member("flight", RawJson{flight_});
  json.Member("records", stitched.records);
  json.Member("files", AsRawJson(EachToJson(stitched.files)));
  json.writer().EndObject();
  return json.text() + "\n";
}

}  // namespace tensortap
