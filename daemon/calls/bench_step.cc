#include "daemon/calls/bench_step.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/journal/file_names.h"
#include "daemon/output/dump_root.h"

namespace tensortap {
namespace {

using analysis::Json;
using analysis::MemberOf;

constexpr char kDumpFileName[] = "dump.json";

// msprobe 26 names the folder of a process without a rank after its pid.
absl::StatusOr<Folder> OpenRank(const Folder& step, std::int32_t rank) {
  absl::StatusOr<Folder> folder = step.OpenFolder(RankFolderName(rank));
  if (folder.ok() || rank != kNoRank) return folder;
  std::vector<std::string> names = step.List().value_or(std::vector<std::string>());
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("proc"); });
  return names.size() == 1 ? step.OpenFolder(names.front()) : std::move(folder);
}

}  // namespace

BenchStep::BenchStep(const absl::StatusOr<Folder>& root, std::int64_t step, std::int32_t rank,
                     const std::function<void()>& keep_alive) {
  const absl::Status status = root.ok() ? Read(*root, step, rank, keep_alive) : root.status();
  if (status.ok()) return;
  calls_.clear();
  problem_ =
      absl::StrCat("No tensor of step ", step,
                   " is saved, because it can't be compared with `bench_path`: ", status.message(),
                   ". Dump the same steps there, with the summary_mode md5.");
}

absl::Status BenchStep::Read(const Folder& root, std::int64_t step, std::int32_t rank,
                             const std::function<void()>& keep_alive) {
  absl::StatusOr<Folder> folder = root.OpenFolder(absl::StrCat("step", step));
  if (folder.ok()) folder = OpenRank(*folder, rank);
  if (!folder.ok()) return folder.status();
  bool has_checksums = false;
  const auto add_call = [&](std::string_view name, const Json& record) {
    Call call = CallOf(record);
    has_checksums |= std::ranges::any_of(
        call.outputs, [](const Tensor& tensor) { return !tensor.checksum.empty(); });
    calls_[name] = std::move(call);
  };
  for (const std::string name : {kDumpFileName, kCallsFileName}) {
    if (name != kDumpFileName && !folder->Has(name)) continue;
    // Opening the file through its folder refuses a link that leads out of the allowed roots.
    absl::Status status = folder->OpenFile(name, O_RDONLY).status();
    if (!status.ok()) return status;
    status = analysis::ForEachMember(
        absl::StrCat(folder->path(), "/", name), [&](std::uint64_t) { keep_alive(); },
        [](std::string_view, const Json&) {}, "data", add_call);
    if (!status.ok()) return status;
  }
  return has_checksums ? absl::OkStatus()
                       : absl::NotFoundError(absl::StrCat(folder->path(), " has no checksums"));
}

bool BenchStep::Differs(std::string_view entry) const {
  rapidjson::Document document;
  document.Parse<rapidjson::kParseNanAndInfFlag | rapidjson::kParseFullPrecisionFlag>(
      absl::StrCat("{", entry, "}").c_str());
  if (document.HasParseError() || document.MemberCount() != 1) return false;
  const auto found = calls_.find(analysis::TextOf(document.MemberBegin()->name));
  if (found == calls_.end()) return false;
  const Call& bench = found->second;
  const Call ours = CallOf(document.MemberBegin()->value);
  const auto is_same_or_unknown = [](const Tensor& one, const Tensor& other) {
    return one.checksum.empty() || other.checksum.empty() || HaveSameBits(one, other);
  };
  const auto shared = std::min(std::ssize(ours.outputs), std::ssize(bench.outputs));
  return std::ranges::equal(ours.inputs, bench.inputs, HaveSameBits) &&
         !std::equal(ours.outputs.begin(), ours.outputs.begin() + shared, bench.outputs.begin(),
                     is_same_or_unknown);
}

BenchStep::Call BenchStep::CallOf(const Json& record) {
  Call call;
  for (const char* section : {"input_args", "input_kwargs", "input", "parameters"}) {
    FindTensors(MemberOf(record, section), call.inputs);
  }
  FindTensors(MemberOf(record, "output"), call.outputs);
  return call;
}

void BenchStep::FindTensors(const Json& json, std::vector<Tensor>& found) {
  if (json.IsArray()) {
    for (const Json& item : json.GetArray()) FindTensors(item, found);
  } else if (!MemberOf(json, "dtype").IsString() || !MemberOf(json, "shape").IsArray()) {
    if (!json.IsObject()) return;
    for (const auto& member : json.GetObject()) FindTensors(member.value, found);
  } else {
    const Json& extras = MemberOf(json, "tensortap");
    const auto text = [](const Json& value) {
      return value.IsNull() ? std::string() : analysis::Serialised(value);
    };
    // Memory that nothing has written differs from run to run.
    const bool is_written = !MemberOf(extras, "unwritten").IsTrue();
    found.push_back({.shape = text(MemberOf(json, "shape")),
                     .checksum = is_written ? text(MemberOf(json, "md5")) : "",
                     .raw_checksum = text(MemberOf(extras, "raw_crc32"))});
  }
}

bool BenchStep::HaveSameBits(const Tensor& ours, const Tensor& bench) {
  return ours.shape == bench.shape &&
         (ours.checksum == bench.checksum ||
          (!ours.raw_checksum.empty() && ours.raw_checksum == bench.checksum));
}

}  // namespace tensortap
