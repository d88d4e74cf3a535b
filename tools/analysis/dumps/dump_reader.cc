#include "tools/analysis/dumps/dump_reader.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/execution_order.h"
#include "common/formats/dump/reader/kernel_table.h"
#include "common/formats/dump/reader/record_reader.h"
#include "common/formats/journal/file_names.h"
#include "common/formats/journal/journal.h"
#include "common/formats/manifest/stored_manifest.h"
#include "common/recovery/lost_writes.h"
#include "tools/analysis/flow/inferred_flow.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

absl::Status CheckRecords(const std::string& file, bool has_data, const std::string& malformed,
                          const RecordReader& reader) {
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat(file, why...));
  };
  if (!has_data) return refuse(" is not a dump: it has no object \"data\". Give a dump.json.");
  if (!malformed.empty())
    return refuse(" is damaged: its record \"", malformed, "\" is not an object.");
  return reader.problem().empty() ? absl::OkStatus() : refuse(" is damaged: ", reader.problem());
}

absl::Status ReadRecords(const OnBytes& on_bytes, RecordReader& reader, Dump& dump) {
  bool has_data = false;
  std::string malformed;
  const auto read_header = [&](std::string_view key, const Json& value) {
    if (key == "task") dump.task = TextOf(value);
    if (key == "level") dump.level = TextOf(value);
    if (key == "framework") dump.framework = TextOf(value);
    if (key == "data") has_data = value.IsObject();
  };
  const auto read_record = [&](std::string_view name, const Json& record) {
    if (!record.IsObject() && !name.ends_with(".debug") && malformed.empty()) malformed = name;
    reader.Read(name, record);
  };
  if (absl::Status read = ForEachMember(dump.file, on_bytes, read_header, "data", read_record);
      !read.ok())
    return read;
  if (dump.framework.empty()) {  // Older versions of msprobe don't name the framework.
    const auto is_mindspores = [](const Form& form) { return form.type.starts_with("mindspore"); };
    dump.framework = std::ranges::any_of(dump.forms, is_mindspores) ? "mindspore" : "pytorch";
  }
  return CheckRecords(dump.file, has_data, malformed, reader);
}

// Reads calls.json or state.json, each of which has its own stacks.
absl::Status ReadOwnFile(const fs::path& file, const OnBytes& on_bytes, RecordReader& reader,
                         Dump& dump) {
  const bool is_state = file.filename() == kStateFileName;
  bool has_data = false;
  std::string malformed;
  absl::flat_hash_map<std::string, Id> stack_ids;
  const auto stack_named = [&](std::string_view key) {
    const auto [entry, is_new] = stack_ids.try_emplace(key, static_cast<Id>(dump.stacks.size()));
    if (is_new) dump.stacks.emplace_back();
    return entry->second;
  };
  const auto read_other = [&](std::string_view key, const Json& value) {
    if (key == "data") has_data = value.IsObject();
    if (key != "stacks" || !value.IsObject()) return;
    for (const auto& [name, frames] : value.GetObject()) {
      if (!frames.IsArray()) continue;
      const Id stack = stack_named(TextOf(name));
      for (const Json& frame : frames.GetArray())
        dump.stacks[stack].push_back(dump.strings.Intern(TextOf(frame)));
    }
  };
  const auto read_record = [&](std::string_view name, const Json& record) {
    if (!record.IsObject()) {
      if (malformed.empty()) malformed = name;
      return;
    }
    const Id call =
        is_state ? reader.ReadStateEntry(name, record) : reader.ReadExtraCall(name, record);
    if (const Json& stack = MemberOf(MemberOf(record, "tensortap"), "stack"); stack.IsUint())
      dump.calls[call].stack = stack_named(absl::StrCat(stack.GetUint()));
  };
  dump.is_ours = true;
  const absl::Status read = ForEachMember(file, on_bytes, read_other, "data", read_record);
  return read.ok() ? CheckRecords(file, has_data, malformed, reader) : read;
}

absl::Status ReadAllRecords(const fs::path& folder, Files files, const OnBytes& on_bytes,
                            Dump& dump) {
  RecordReader reader(dump);
  absl::Status status;
  if (files == Files::kAll) {
    status =
        dump.file.ends_with(".csv") ? ReadKernelTable(dump) : ReadRecords(on_bytes, reader, dump);
  }
  if (status.ok() && files == Files::kAll && Exists(folder / kCallsFileName))
    status = ReadOwnFile(folder / kCallsFileName, on_bytes, reader, dump);
  if (status.ok() && Exists(folder / kStateFileName))
    status = ReadOwnFile(folder / kStateFileName, on_bytes, reader, dump);
  dump.record_count = static_cast<Id>(dump.calls.size());
  reader.Link();
  return status;
}

absl::Status ReadParents(const std::string& file, const OnBytes& on_bytes, Dump& dump) {
  return ForEachMember(file, on_bytes, [&](std::string_view name, const Json& value) {
    // msprobe 26 may give the parent and the micro-batch.
    const std::string_view parent = TextOf(value.IsArray() && !value.Empty() ? value[0] : value);
    if (parent.empty()) return;
    const Id call = ParseCallName(name).is_module ? dump.AddCall(name) : dump.FindCall(name);
    if (call == kNone) return;
    const Id parent_call = dump.AddCall(parent);
    dump.calls[call].parent = parent_call;
  });
}

absl::Status ReadStacks(const std::string& file, const OnBytes& on_bytes, Dump& dump) {
  absl::flat_hash_map<std::vector<Id>, Id> known;
  std::vector<Id> frames;
  return ForEachMember(file, on_bytes, [&](std::string_view key, const Json& value) {
    if (!value.IsArray()) return;
    // Before msprobe 8.1, each record had an entry of its own.
    const bool is_grouped = value.Size() == 2 && value[0].IsArray() && value[1].IsArray();
    frames.clear();
    for (const Json& frame : (is_grouped ? value[1] : value).GetArray())
      frames.push_back(dump.strings.Intern(TextOf(frame)));
    const auto [entry, is_new] = known.try_emplace(frames, static_cast<Id>(dump.stacks.size()));
    if (is_new) dump.stacks.push_back(frames);
    const Id stack = entry->second;
    const auto assign = [&](std::string_view name) {
      if (const Id call = dump.FindCall(name); call != kNone) dump.calls[call].stack = stack;
    };
    if (!is_grouped) return assign(key);
    for (const Json& name : value[0].GetArray()) assign(TextOf(name));
  });
}

absl::Status ReadContext(const fs::path& folder, const Source& source, const OnBytes& on_bytes,
                         Dump& dump) {
  if (const fs::path file = folder / "construct.json"; Exists(file)) {
    if (absl::Status status = ReadParents(file, on_bytes, dump); !status.ok()) return status;
  }
  if (!source.stack_file.empty()) return ReadStacks(source.stack_file, on_bytes, dump);
  const fs::path stacks = folder / "stack.json";
  return Exists(stacks) ? ReadStacks(stacks, on_bytes, dump) : absl::OkStatus();
}

bool HoldsNoData(const fs::path& path) {
  const absl::StatusOr<Folder> folder = Folder::OpenExisting(path);
  return folder.ok() && folder->TotalBytes() == 0;
}

// The manifest does not count the records of these files, so their sizes have to show a loss.
void CheckOwnFiles(const fs::path& folder, const StoredManifest& manifest, Dump& dump) {
  for (const FileSummary& file : manifest.files) {
    if (file.name != kCallsFileName && file.name != kStateFileName && file.name != kTokensFileName)
      continue;
    std::error_code error;
    const std::uintmax_t bytes = fs::file_size(folder / file.name, error);
    if (!error && bytes >= file.bytes) continue;
    dump.gaps.push_back(absl::StrCat(
        "Its manifest lists ", file.name, ", which ",
        error ? "is missing" : absl::StrCat("has only ", bytes, " of its ", file.bytes, " bytes"),
        ". Copy a rank's whole folder."));
  }
}

// The manifest counts the records of dump.json, or at the level state those of state.json.
void CheckRecordCount(Files files, const StoredManifest& manifest, Dump& dump) {
  const bool counts_state = dump.level == "state";
  if (files == Files::kState) return;
  const auto count = static_cast<std::uint64_t>(
      std::ranges::count(dump.calls | std::views::take(dump.record_count),
                         counts_state ? Family::kState : Family::kMsprobes, &Call::family));
  if (count >= manifest.records) return;
  dump.gaps.push_back(absl::StrCat("It has ", count, " of the ", manifest.records,
                                   " records that its manifest counts."));
}

void ReadManifest(const fs::path& path, Files files, Dump& dump) {
  std::error_code error;
  if (const absl::StatusOr<Folder> folder = Folder::OpenExisting(fs::canonical(path, error));
      folder.ok() && MayHaveLostWrites(*folder)) {
    dump.gaps.emplace_back(
        "The machine may have gone down before this step's files reached the disk. Run `tensortap "
        "recover`.");
  }
  absl::StatusOr<StoredManifest> manifest = ReadManifestBeside(dump.file);
  if (!manifest.ok()) {
    if (Exists(path / "manifest.json")) {
      dump.gaps.emplace_back(manifest.status().message());
    } else if (dump.is_ours && !dump.file.ends_with(".csv")) {
      dump.gaps.emplace_back(
          "tensortap wrote this dump, but its manifest.json is missing, so nothing shows that the "
          "dump is complete. "
          "Copy a rank's whole folder, or run `tensortap recover` if its job has died.");
    }
    return;
  }
  for (const StoredManifest::Gap& gap : manifest->missing)
    dump.gaps.push_back(absl::StrCat(gap.reason, ": ", gap.detail));
  if (!manifest->missing.empty() && Exists(path / ".journal"))
    dump.gaps.back() += " If its job has ended, run `tensortap recover`.";
  for (const std::int64_t step : manifest->unwritten_steps)
    dump.gaps.push_back(absl::StrCat("Step ", step, " could not be written."));
  for (const StoredManifest::Unseen& work : manifest->unseen) dump.unseen.push_back(work.what);
  CheckOwnFiles(path, *manifest, dump);
  CheckRecordCount(files, *manifest, dump);
  dump.manifest = std::make_shared<StoredManifest>(*std::move(manifest));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Dump>> ReadDump(const Source& source, const OnBytes& on_bytes,
                                               Files files) {
  auto dump = std::make_unique<Dump>();
  dump->file = source.file;
  dump->step = source.step;
  dump->rank = source.rank;
  const fs::path folder =
      fs::path(source.file).parent_path().empty() ? "." : fs::path(source.file).parent_path();
  if (!Exists(source.file) && Exists(folder / kJournalFileName)) {
    return absl::InvalidArgumentError(absl::StrCat(
        source.file,
        " has not been written. If its job has died, run `tensortap recover` on the dump."));
  }
  // A power cut or a full disk can leave such a folder, which must not hide the other steps.
  if (!Exists(source.file) && HoldsNoData(folder)) {
    dump->gaps.emplace_back("Nothing of this step was written.");
    return dump;
  }
  absl::Status status = ReadAllRecords(folder, files, on_bytes, *dump);
  if (status.ok() && files == Files::kAll) status = ReadContext(folder, source, on_bytes, *dump);
  if (!status.ok()) return status;
  if (dump->is_ours || dump->record_count == 0) ReadManifest(folder, files, *dump);
  OrderCalls(*dump);
  if (files == Files::kAll && !dump->has_recorded_edges) InferEdges(*dump);
  return dump;
}

}  // namespace tensortap::analysis
