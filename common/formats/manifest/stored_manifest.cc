#include "common/formats/manifest/stored_manifest.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/file_io.h"
#include "common/formats/json/json_document.h"
#include "common/formats/manifest/manifest.h"

namespace tensortap {
namespace {

using Kind = JsonValue::Kind;

constexpr off_t kMaxManifestBytes = off_t{128} << 20;

absl::Status Malformed(std::string_view why) {
  return absl::DataLossError(absl::StrCat(kManifestName, " ", why));
}

// Reads required members. One that is absent or has the wrong type reads as empty, and sets
// status().
class Fields {
 public:
  static const JsonValue* Find(const JsonValue& object, std::string_view key, Kind kind) {
    const auto found = std::ranges::find(object.items, key, &JsonValue::key);
    return found != object.items.end() && found->kind == kind ? &*found : nullptr;
  }

  const JsonValue& Get(const JsonValue& object, std::string_view key, Kind kind) {
    const JsonValue* const found = Find(object, key, kind);
    Require(found != nullptr, key);
    return found != nullptr ? *found : nothing_;
  }

  template <typename Integer>
  Integer Number(const JsonValue& object, std::string_view key) {
    Integer number = 0;
    Require(absl::SimpleAtoi(Get(object, key, Kind::kNumber).text, &number), key);
    return number;
  }

  void Require(bool holds, std::string_view key) {
    if (!holds) status_.Update(Malformed(absl::StrCat("has no valid \"", key, "\"")));
  }

  [[nodiscard]] const absl::Status& status() const { return status_; }

 private:
  JsonValue nothing_;
  absl::Status status_;
};

absl::StatusOr<std::string> ReadText(const Folder& folder) {
  const absl::StatusOr<UniqueFd> file = folder.OpenFile(kManifestName, O_RDONLY);
  if (!file.ok()) return file.status();
  struct stat info{};
  if (fstat(file->get(), &info) != 0) return folder.Error(errno, "read", kManifestName);
  if (info.st_size > kMaxManifestBytes) return Malformed("is larger than any manifest");
  std::string text(info.st_size, '\0');
  if (const int error = ReadAt(file->get(), 0, text); error != 0) {
    return folder.Error(error, "read", kManifestName);
  }
  return text;
}

void ReadFiles(const JsonValue& json, Fields& fields, StoredManifest& manifest) {
  for (const JsonValue& item : fields.Get(json, "files", Kind::kList).items) {
    FileSummary file{.name = fields.Get(item, "name", Kind::kString).text,
                     .bytes = fields.Number<std::uint64_t>(item, "bytes")};
    fields.Require(absl::SimpleHexAtoi(fields.Get(item, "crc32", Kind::kString).text, &file.crc32),
                   "crc32");
    fields.Require(!absl::StrContains(file.name, '/'), "name");
    manifest.files.push_back(std::move(file));
  }
}

// The list "unseen" is only informative, so a manifest is valid without it.
void ReadUnseen(const JsonValue& json, StoredManifest& manifest) {
  const JsonValue* const list = Fields::Find(json, "unseen", Kind::kList);
  if (list == nullptr) return;
  for (const JsonValue& item : list->items) {
    const JsonValue* const what = Fields::Find(item, "what", Kind::kString);
    const JsonValue* const where = Fields::Find(item, "where", Kind::kString);
    if (what != nullptr)
      manifest.unseen.push_back({what->text, where != nullptr ? where->text : ""});
  }
}

bool Has(const JsonValue& object, std::string_view key) {
  return std::ranges::find(object.items, key, &JsonValue::key) != object.items.end();
}

StoredManifest::Filters::Ranges ReadRanges(const JsonValue& filters, std::string_view key,
                                           Fields& fields) {
  StoredManifest::Filters::Ranges ranges;
  if (!Has(filters, key)) return ranges;
  for (const JsonValue& item : fields.Get(filters, key, Kind::kList).items) {
    auto& [first, last] = ranges.emplace_back();
    fields.Require(item.items.size() == 2 && absl::SimpleAtoi(item.items[0].text, &first) &&
                       absl::SimpleAtoi(item.items[1].text, &last) && 0 <= first && first <= last,
                   key);
  }
  return ranges;
}

std::vector<std::string> ReadWords(const JsonValue& filters, std::string_view key, Fields& fields) {
  std::vector<std::string> words;
  if (!Has(filters, key)) return words;
  for (const JsonValue& item : fields.Get(filters, key, Kind::kList).items) {
    fields.Require(item.kind == Kind::kString, key);
    words.push_back(item.text);
  }
  return words;
}

void ReadCoverage(const JsonValue& json, Fields& fields, StoredManifest& manifest) {
  if (!Has(json, "world_size")) return;
  manifest.world_size = fields.Number<std::int32_t>(json, "world_size");
  fields.Require(*manifest.world_size >= 1, "world_size");
  if (Fields::Find(json, "previous_step", Kind::kNull) == nullptr) {
    manifest.previous_step = fields.Number<std::int64_t>(json, "previous_step");
    fields.Require(*manifest.previous_step >= 0, "previous_step");
  }
  const JsonValue& filters = fields.Get(json, "filters", Kind::kObject);
  manifest.filters = {.steps = ReadRanges(filters, "step", fields),
                      .ranks = ReadRanges(filters, "rank", fields),
                      .scope = ReadWords(filters, "scope", fields),
                      .list = ReadWords(filters, "list", fields),
                      .data_mode = ReadWords(filters, "data_mode", fields),
                      .keep_steps = Has(filters, "keep_steps")
                                        ? fields.Number<std::uint64_t>(filters, "keep_steps")
                                        : 0};
  if (Has(filters, "risk_level")) {
    manifest.filters.risk_level = fields.Get(filters, "risk_level", Kind::kString).text;
  }
  manifest.filters.has_slices = Has(filters, "slice") || Has(filters, "request_id");
  if (!Has(json, "overflow_check")) return;
  const JsonValue& check = fields.Get(json, "overflow_check", Kind::kObject);
  manifest.overflow_check = {
      .calls_checked = fields.Number<std::uint64_t>(check, "calls_checked"),
      .reached_limit = fields.Get(check, "reached_limit", Kind::kBoolean).text == "true"};
}

}  // namespace

bool StoredManifest::HasGap(std::string_view reason) const {
  return std::ranges::find(missing, reason, &Gap::reason) != missing.end();
}

absl::StatusOr<StoredManifest> ReadStoredManifest(const Folder& folder) {
  const absl::StatusOr<std::string> text = ReadText(folder);
  if (!text.ok()) return text.status();
  const absl::StatusOr<JsonValue> json = ParseJson(*text);
  if (!json.ok()) return Malformed("is not valid JSON");

  Fields fields;
  const int version = fields.Number<int>(*json, "format_version");
  if (fields.status().ok() && (version < 1 || version > kManifestFormatVersion)) {
    return absl::UnimplementedError(absl::StrCat(
        kManifestName, " has format version ", version, ", and this tensortap reads 1 to ",
        kManifestFormatVersion, ". Use the release that wrote it"));
  }
  StoredManifest manifest;
  if (Fields::Find(*json, "rank", Kind::kNull) == nullptr) {
    manifest.rank = fields.Number<std::int32_t>(*json, "rank");
  }
  manifest.step = fields.Number<std::int64_t>(*json, "step");
  manifest.records = fields.Number<std::uint64_t>(*json, "records");
  for (const JsonValue& gap : fields.Get(*json, "missing", Kind::kList).items) {
    const bool is_counted = Fields::Find(gap, "count", Kind::kNumber) != nullptr;
    manifest.missing.push_back(
        {.reason = fields.Get(gap, "reason", Kind::kString).text,
         .detail = fields.Get(gap, "detail", Kind::kString).text,
         .count = is_counted ? fields.Number<std::uint64_t>(gap, "count") : 0});
  }
  for (const JsonValue& step : fields.Get(*json, "unwritten_steps", Kind::kList).items) {
    fields.Require(absl::SimpleAtoi(step.text, &manifest.unwritten_steps.emplace_back()),
                   "unwritten_steps");
  }
  manifest.is_flight = Has(*json, "flight");
  ReadUnseen(*json, manifest);
  ReadCoverage(*json, fields, manifest);
  ReadFiles(*json, fields, manifest);
  const bool is_complete = fields.Get(*json, "complete", Kind::kBoolean).text == "true";
  fields.Require(is_complete == manifest.missing.empty(), "complete");
  fields.Require(!is_complete || !manifest.files.empty(), "files");
  if (!fields.status().ok()) return fields.status();
  return manifest;
}

absl::StatusOr<StoredManifest> ReadManifestBeside(const std::string& file) {
  std::error_code error;
  const absl::StatusOr<Folder> folder =
      Folder::OpenExisting(std::filesystem::absolute(file, error).parent_path());
  return folder.ok() ? ReadStoredManifest(*folder) : folder.status();
}

absl::Status MarkIncomplete(const Folder& step, const Gap& gap) {
  // The two members are replaced as text, so that everything else stays as it was written. They
  // are spelt as ManifestDraft::Format spells them. No JSON string has a line break in it, so the
  // patterns match only keys.
  constexpr std::string_view kComplete = "\n \"complete\": true";
  constexpr std::string_view kNothingMissing = "\n \"missing\": []";
  const absl::StatusOr<std::string> text = ReadText(step);
  if (!text.ok()) return absl::IsNotFound(text.status()) ? absl::OkStatus() : text.status();
  if (!absl::StrContains(*text, kComplete)) return absl::OkStatus();
  return WriteFileAtomically(
      step, kManifestName,
      absl::StrReplaceAll(*text, {{kComplete, "\n \"complete\": false"},
                                  {kNothingMissing, absl::StrCat("\n \"missing\": [\n  ",
                                                                 GapToJson(gap), "\n ]")}}));
}

}  // namespace tensortap
