#include "common/formats/manifest/manifest.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/formats/json/json_text.h"
#include "proto/version.h"

// Names and frames arrive as JSON that may hold lone surrogates, which JSON libraries refuse, so
// this file is put together like the others.

namespace tensortap {
namespace {

std::string Strings(const std::vector<std::string>& texts) {
  const auto quote = [](std::string* out, const std::string& text) { AppendQuoted(text, *out); };
  return absl::StrCat("[", absl::StrJoin(texts, ", ", quote), "]");
}

std::string ToJson(const RunningCall& call) {
  return absl::StrCat(R"({"call": )", call.name, R"(, "stack": )", call.frames, "}");
}

std::string GapOpening(std::string_view reason) {
  return absl::StrCat(R"({"reason": )", Quoted(reason));
}

std::string ToJson(const Gap& gap) {
  std::string out = absl::StrCat(GapOpening(gap.reason), R"(, "detail": )", Quoted(gap.detail));
  if (gap.count != 0) absl::StrAppend(&out, R"(, "count": )", gap.count);
  if (!gap.examples.empty()) absl::StrAppend(&out, R"(, "examples": )", Strings(gap.examples));
  return out + "}";
}

std::string ToJson(const UnseenWork& work) {
  return absl::StrCat(R"({"what": )", Quoted(work.what), R"(, "where": )",
                      work.where.empty() ? "null" : Quoted(work.where), R"(, "count": )",
                      work.count, "}");
}

std::string ToJson(const UnmatchedFilter& filter) {
  return absl::StrCat(R"({"key": )", Quoted(filter.key), R"(, "entry": )", Quoted(filter.entry),
                      R"(, "nearest": )", Strings(filter.nearest), "}");
}

std::string ToJson(const FileSummary& file) {
  return absl::StrCat(R"({"name": )", Quoted(file.name), R"(, "bytes": )", file.bytes,
                      R"(, "crc32": ")", absl::Hex(file.crc32, absl::kZeroPad8), "\"}");
}

template <typename Item>
std::vector<std::string> EachToJson(const std::vector<Item>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const Item& item : items) texts.push_back(ToJson(item));
  return texts;
}

std::vector<std::string> CoverageMembers(const Manifest& manifest) {
  std::vector<std::string> members = {
      absl::StrCat(R"("world_size": )", manifest.world_size),
      absl::StrCat(R"("previous_step": )",
                   manifest.previous_step ? absl::StrCat(*manifest.previous_step) : "null"),
      absl::StrCat(R"("filters": )", manifest.filters)};
  if (const std::optional<OverflowCheck>& check = manifest.overflow_check) {
    members.push_back(absl::StrCat(R"("overflow_check": {"calls_checked": )", check->calls_checked,
                                   R"(, "reached_limit": )",
                                   check->reached_limit ? "true" : "false", "}"));
  }
  return members;
}

std::string OnePerLine(const std::vector<std::string>& texts) {
  return texts.empty() ? "[]" : absl::StrCat("[\n  ", absl::StrJoin(texts, ",\n  "), "\n ]");
}

}  // namespace

ManifestDraft::ManifestDraft(const Manifest& manifest)
    : job_(Quoted(manifest.job)),
      rank_(manifest.rank ? absl::StrCat(*manifest.rank) : "null"),
      step_(absl::StrCat(manifest.step)),
      unwritten_steps_(absl::StrCat("[", absl::StrJoin(manifest.unwritten_steps, ", "), "]")),
      flight_(manifest.flight),
      coverage_(CoverageMembers(manifest)),
      missing_(EachToJson(manifest.missing)),
      unseen_(EachToJson(manifest.unseen)),
      unmatched_filters_(EachToJson(manifest.unmatched_filters)) {}

std::optional<ManifestDraft> ManifestDraft::FromLines(std::string_view lines) {
  ManifestDraft draft;
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const std::string_view text = line.substr(1);
    if (line[0] == 'j') draft.job_ = text;
    if (line[0] == 'r') draft.rank_ = text;
    if (line[0] == 's') draft.step_ = text;
    if (line[0] == 'w') draft.unwritten_steps_ = text;
    if (line[0] == 'c') draft.flight_ = text;
    if (line[0] == 'x') draft.coverage_.emplace_back(text);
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
  for (const std::string& text : coverage_) absl::StrAppend(&lines, "\nx", text);
  for (const std::string& text : missing_) absl::StrAppend(&lines, "\nm", text);
  for (const std::string& text : unseen_) absl::StrAppend(&lines, "\nu", text);
  for (const std::string& text : unmatched_filters_) absl::StrAppend(&lines, "\nf", text);
  return lines;
}

void ManifestDraft::AddGap(const Gap& gap) { missing_.push_back(ToJson(gap)); }

void ManifestDraft::RemoveGaps(std::string_view reason) {
  std::erase_if(missing_, [&](const auto& gap) { return gap.starts_with(GapOpening(reason)); });
}

std::string ManifestDraft::Format(const StitchedFiles& stitched) const {
  std::string out = "{";
  const auto add = [&out](std::string_view key, const absl::AlphaNum& value) {
    absl::StrAppend(&out, "\n \"", key, "\": ", value, ",");
  };
  add("format_version", kManifestFormatVersion);
  add("tool_version", Quoted(kVersion));
  add("job", job_);
  add("rank", rank_);
  add("step", step_);
  for (const std::string& member : coverage_) absl::StrAppend(&out, "\n ", member, ",");
  add("complete", is_complete() ? "true" : "false");
  add("missing", OnePerLine(missing_));
  add("running", OnePerLine(EachToJson(stitched.running)));
  add("unseen", OnePerLine(unseen_));
  add("unmatched_filters", OnePerLine(unmatched_filters_));
  add("unwritten_steps", unwritten_steps_);
  if (!flight_.empty()) add("flight", flight_);
  add("records", stitched.records);
  add("files", OnePerLine(EachToJson(stitched.files)));
  out.pop_back();
  return out + "\n}\n";
}

}  // namespace tensortap
