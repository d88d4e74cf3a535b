#include "tools/analysis/dumps/dump_reader.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/execution_order.h"
#include "common/formats/dump/reader/kernel_table.h"
#include "common/formats/dump/reader/record_reader.h"
#include "common/formats/journal/journal.h"
#include "common/formats/manifest/stored_manifest.h"
#include "common/recovery/lost_writes.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

absl::Status ReadRecords(const OnBytes& on_bytes, Dump& dump) {
  RecordReader reader(dump);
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
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat(dump.file, why...));
  };
  if (!has_data) return refuse(" is not a dump: it has no object \"data\". Give a dump.json.");
  if (!malformed.empty())
    return refuse(" is damaged: its record \"", malformed, "\" is not an object.");
  if (!reader.problem().empty()) return refuse(" is damaged: ", reader.problem());
  if (dump.framework.empty()) {  // Older versions of msprobe don't name the framework.
    const auto is_mindspores = [](const Form& form) { return form.type.starts_with("mindspore"); };
    dump.framework = std::ranges::any_of(dump.forms, is_mindspores) ? "mindspore" : "pytorch";
  }
  return absl::OkStatus();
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

bool HoldsNoData(const fs::path& path) {
  const absl::StatusOr<Folder> folder = Folder::OpenExisting(path);
  return folder.ok() && folder->TotalBytes() == 0;
}

void ReadManifest(const fs::path& path, Dump& dump) {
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
  if (dump.record_count < manifest->records) {
    dump.gaps.push_back(absl::StrCat("It has ", dump.record_count, " of the ", manifest->records,
                                     " records that its manifest counts."));
  }
  dump.manifest = std::make_shared<StoredManifest>(*std::move(manifest));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Dump>> ReadDump(const Source& source, const OnBytes& on_bytes) {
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
  const bool is_table = source.file.ends_with(".csv");
  absl::Status status = is_table ? ReadKernelTable(*dump) : ReadRecords(on_bytes, *dump);
  dump->record_count = static_cast<Id>(dump->calls.size());
  if (const fs::path file = folder / "construct.json"; status.ok() && Exists(file))
    status = ReadParents(file, on_bytes, *dump);
  const fs::path stacks =
      source.stack_file.empty() ? folder / "stack.json" : fs::path(source.stack_file);
  if (status.ok() && (Exists(stacks) || !source.stack_file.empty()))
    status = ReadStacks(stacks, on_bytes, *dump);
  if (!status.ok()) return status;
  if (dump->is_ours || dump->record_count == 0) ReadManifest(folder, *dump);
  OrderCalls(*dump);
  return dump;
}

}  // namespace tensortap::analysis
