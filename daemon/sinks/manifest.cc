#include "daemon/sinks/manifest.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "daemon/sinks/json_text.h"
#include "proto/version.h"

// Names and frames arrive as JSON that may hold lone surrogates, which JSON libraries refuse, so
// this file is put together like the others.

namespace tensortap {
namespace {

constexpr int kFormatVersion = 1;

std::string Strings(const std::vector<std::string>& texts) {
  const auto quote = [](std::string* out, const std::string& text) { AppendQuoted(text, *out); };
  return absl::StrCat("[", absl::StrJoin(texts, ", ", quote), "]");
}

std::string Format(const RunningCall& call) {
  return absl::StrCat(R"({"call": )", call.name, R"(, "stack": )", call.frames, "}");
}

std::string Format(const Gap& gap) {
  std::string out =
      absl::StrCat(R"({"reason": )", Quoted(gap.reason), R"(, "detail": )", Quoted(gap.detail));
  if (gap.count != 0) absl::StrAppend(&out, R"(, "count": )", gap.count);
  if (!gap.examples.empty()) absl::StrAppend(&out, R"(, "examples": )", Strings(gap.examples));
  return out + "}";
}

std::string Format(const UnseenWork& work) {
  return absl::StrCat(R"({"what": )", Quoted(work.what), R"(, "where": )",
                      work.where.empty() ? "null" : Quoted(work.where), R"(, "count": )",
                      work.count, "}");
}

std::string Format(const UnmatchedFilter& filter) {
  return absl::StrCat(R"({"key": )", Quoted(filter.key), R"(, "entry": )", Quoted(filter.entry),
                      R"(, "nearest": )", Strings(filter.nearest), "}");
}

std::string Format(const FileSummary& file) {
  return absl::StrCat(R"({"name": )", Quoted(file.name), R"(, "bytes": )", file.bytes,
                      R"(, "crc32": ")", absl::Hex(file.crc32, absl::kZeroPad8), "\"}");
}

template <typename Item>
std::string OnePerLine(const std::vector<Item>& items) {
  if (items.empty()) return "[]";
  const auto format = [](std::string* out, const Item& item) { *out += Format(item); };
  return absl::StrCat("[\n  ", absl::StrJoin(items, ",\n  ", format), "\n ]");
}

}  // namespace

std::string FormatManifest(const Manifest& manifest) {
  std::string out = "{";
  const auto add = [&out](std::string_view key, const absl::AlphaNum& value) {
    absl::StrAppend(&out, "\n \"", key, "\": ", value, ",");
  };
  add("format_version", kFormatVersion);
  add("tool_version", Quoted(kVersion));
  add("job", Quoted(manifest.job));
  add("rank", manifest.rank ? absl::StrCat(*manifest.rank) : "null");
  add("step", manifest.step);
  add("complete", manifest.missing.empty() ? "true" : "false");
  add("missing", OnePerLine(manifest.missing));
  add("running", OnePerLine(manifest.stitched.running));
  add("unseen", OnePerLine(manifest.unseen));
  add("unmatched_filters", OnePerLine(manifest.unmatched_filters));
  add("unwritten_steps", absl::StrCat("[", absl::StrJoin(manifest.unwritten_steps, ", "), "]"));
  add("records", manifest.stitched.records);
  add("files", OnePerLine(manifest.stitched.files));
  out.pop_back();
  return out + "\n}\n";
}

}  // namespace tensortap
