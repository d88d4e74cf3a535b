#include "common/formats/runs/run_folder.h"

#include <fcntl.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <limits>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"

namespace tensortap {
namespace {

using google::protobuf::Message;
using google::protobuf::TextFormat;

constexpr char kRecordFile[] = "record";
constexpr char kReadyFile[] = "ready";
constexpr char kRetiringFile[] = "retiring";
constexpr char kDoneSuffix[] = ".done";
constexpr off_t kMaxRecordBytes = 64 << 10;
constexpr int kMaxRecordDepth = 8;
// Folders with higher numbers are ignored, so that the next number never overflows.
constexpr std::uint32_t kMaxNumber = std::numeric_limits<std::int32_t>::max();

// Keeps Protobuf from printing each error in a damaged record.
class IgnoredErrors final : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}
};

std::string PresenceFileName(const RunFolder::Rank& rank) {
  return rank.name + (rank.presence == RunFolder::Presence::kLeaving ? ".leaving" : ".left");
}

absl::Status WriteRecord(const Folder& folder, const Message& record,
                         const char* name = kRecordFile) {
  std::string text;
  if (!TextFormat::PrintToString(record, &text)) return folder.Error(EINVAL, "write", name);
  absl::StatusOr<UniqueFd> file = folder.OpenFile(name, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return file.status();
  int error = WriteAt(file->get(), 0, text);
  // A network file system may report a failed write only when the file is closed.
  if (error == 0 && close(file->Release()) != 0) error = errno;
  return error == 0 ? absl::OkStatus() : folder.Error(error, "write", name);
}

template <typename Record>
absl::StatusOr<Record> ReadRecord(const absl::StatusOr<Folder>& folder,
                                  const char* name = kRecordFile) {
  if (!folder.ok()) return folder.status();
  const absl::StatusOr<UniqueFd> file = folder->OpenFile(name, O_RDONLY);
  if (absl::IsNotFound(file.status())) return Record();
  if (!file.ok()) return file.status();
  struct stat info{};
  if (fstat(file->get(), &info) != 0) return folder->Error(errno, "read", name);
  std::string text(std::min(info.st_size, kMaxRecordBytes), '\0');
  if (const int error = ReadAt(file->get(), 0, text); error != 0) {
    return folder->Error(error, "read", name);
  }
  IgnoredErrors errors;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxRecordDepth);
  Record record;
  return parser.ParseFromString(text, &record) ? record : Record();
}

// Records are renamed after they are written, so they are synced by RunFolder::Sync, and not by
// their paths as the files of a step are.
absl::StatusOr<Folder> ForRecords(const absl::StatusOr<Folder>& folder) {
  return folder.ok() ? folder->ReopenFor({.umask = folder->writer().umask}) : folder.status();
}

// Fills a folder under a temporary name, and renames it to `new_name`.
// AlreadyExists: another process has published that name.
absl::Status Publish(const Folder& parent, const std::string& new_name, std::uint64_t member_id,
                     const std::function<absl::Status(const Folder&)>& fill) {
  const std::string temporary = absl::StrCat(".draft-", absl::Hex(member_id));
  parent.RemoveTree(temporary, [] {});  // The process's last daemon may have died here.
  const absl::StatusOr<Folder> draft = parent.MakeNewFolder(temporary);
  absl::Status status = draft.ok() ? fill(*draft) : draft.status();
  if (status.ok()) status = parent.Move(temporary, parent, new_name);
  if (status.ok()) return status;
  parent.RemoveTree(temporary, [] {});
  // File systems differ in the error that they give for a name that is taken.
  return parent.Has(new_name) ? parent.Error(EEXIST, "create", new_name) : status;
}

}  // namespace

absl::StatusOr<std::vector<std::uint32_t>> ListNumbers(const Folder& parent,
                                                       const std::string& series) {
  std::vector<std::uint32_t> numbers;
  const absl::StatusOr<Folder> folder = parent.OpenFolder(series);
  if (absl::IsNotFound(folder.status())) return numbers;
  const absl::StatusOr<std::vector<std::string>> names =
      folder.ok() ? folder->List() : folder.status();
  if (!names.ok()) return names.status();
  for (const std::string& name : *names) {
    std::uint32_t number = 0;
    if (absl::SimpleAtoi(name, &number) && number <= kMaxNumber && name == absl::StrCat(number)) {
      numbers.push_back(number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

absl::StatusOr<Folder> OpenNumbered(const Folder& parent, const std::string& series,
                                    std::uint32_t number) {
  const absl::StatusOr<Folder> folder = parent.OpenFolder(series);
  return folder.ok() ? folder->OpenFolder(absl::StrCat(number)) : folder.status();
}

absl::StatusOr<std::uint32_t> MakeNumbered(const Folder& parent, const std::string& series) {
  const absl::StatusOr<Folder> folder = parent.OpenOrMakeFolder(series);
  const absl::StatusOr<std::vector<std::uint32_t>> numbers =
      folder.ok() ? ListNumbers(parent, series) : folder.status();
  if (!numbers.ok()) return numbers.status();
  for (std::uint32_t number = numbers->empty() ? 1 : numbers->back() + 1;; ++number) {
    absl::Status made = folder->MakeNewFolder(absl::StrCat(number)).status();
    if (made.ok()) return number;
    if (!absl::IsAlreadyExists(made)) return made;
  }
}

void RemoveNumbered(const Folder& parent, const std::string& series, std::uint32_t number) {
  if (const absl::StatusOr<Folder> folder = parent.OpenFolder(series); folder.ok()) {
    folder->RemoveEmptyFolder(absl::StrCat(number));
  }
}

std::optional<std::int64_t> ModificationTime(int file) {
  struct stat info{};
  if (fstat(file, &info) != 0) return std::nullopt;
  return (info.st_mtim.tv_sec * 1000) + (info.st_mtim.tv_nsec / 1'000'000);
}

absl::Status WriteLaunchFile(const Folder& rank, const runs::Member& member) {
  return WriteRecord(rank, member, kLaunchFile);
}

absl::StatusOr<runs::Member> ReadLaunchFile(const Folder& rank) {
  return ReadRecord<runs::Member>(rank.OpenFolder("."), kLaunchFile);
}

absl::StatusOr<RunFolder> RunFolder::Open(const Folder& dump, std::uint32_t number) {
  absl::StatusOr<Folder> folder = ForRecords(OpenNumbered(dump, kRunsFolder, number));
  absl::StatusOr<runs::Run> record = ReadRecord<runs::Run>(folder);
  if (!record.ok()) return record.status();
  return RunFolder(*std::move(folder), number, *std::move(record));
}

absl::Status RunFolder::Create(const Folder& dump, std::uint32_t number, const runs::Run& run,
                               const std::string& rank_name, const runs::Member& member) {
  const absl::StatusOr<Folder> all = ForRecords(dump.OpenOrMakeFolder(kRunsFolder));
  if (!all.ok()) return all.status();
  return Publish(*all, absl::StrCat(number), member.id(), [&](const Folder& draft) {
    const absl::StatusOr<Folder> rank = draft.MakeNewFolder(rank_name);
    const absl::Status status = rank.ok() ? WriteRecord(*rank, member) : rank.status();
    return status.ok() ? WriteRecord(draft, run) : status;
  });
}

absl::Status RunFolder::AddMember(const std::string& rank_name, const runs::Member& member) const {
  return Publish(folder_, rank_name, member.id(),
                 [&](const Folder& draft) { return WriteRecord(draft, member); });
}

absl::StatusOr<std::vector<RunFolder::Rank>> RunFolder::ListRanks() const {
  absl::StatusOr<std::vector<std::string>> names = folder_.List();
  if (!names.ok()) return names.status();
  std::ranges::sort(*names);
  std::vector<Rank> ranks;
  for (const std::string& name : *names) {
    if (!name.starts_with("rank") || absl::StrContains(name, '.')) continue;
    Rank& rank = ranks.emplace_back(Rank{name, Presence::kPresent});
    rank.is_done = std::ranges::binary_search(*names, name + kDoneSuffix);
    for (const Presence presence : {Presence::kLeaving, Presence::kLeft}) {
      if (std::ranges::binary_search(*names, PresenceFileName({name, presence})))
        rank.presence = presence;
    }
  }
  return ranks;
}

absl::StatusOr<runs::Member> RunFolder::ReadMember(const std::string& rank_name) const {
  return ReadRecord<runs::Member>(folder_.OpenFolder(rank_name));
}

absl::StatusOr<UniqueFd> RunFolder::OpenPresenceFile(const Rank& rank, int flags) const {
  if (rank.presence != Presence::kPresent) return folder_.OpenFile(PresenceFileName(rank), flags);
  const absl::StatusOr<Folder> member = folder_.OpenFolder(rank.name);
  if (!member.ok()) return member.status();
  return member->OpenFile(kRecordFile, flags);
}

void RunFolder::RemovePresenceFile(const Rank& rank) const {
  folder_.RemoveFile(PresenceFileName(rank));
}

// NFS may answer stat() from its cache for a minute, but asks the server when a file is opened.
std::optional<std::int64_t> RunFolder::LastSeen(const Rank& rank) const {
  const absl::StatusOr<UniqueFd> file = OpenPresenceFile(rank, O_RDONLY);
  return file.ok() ? ModificationTime(file->get()) : std::nullopt;
}

// NFS may remember that a name was missing, until the folder is opened again.
bool RunFolder::IsReady() const {
  const absl::StatusOr<Folder> fresh = folder_.OpenFolder(".");
  return (fresh.ok() ? *fresh : folder_).Has(kReadyFile);
}

absl::Status RunFolder::MarkReady() const {
  return folder_.OpenFile(kReadyFile, O_WRONLY | O_CREAT | O_EXCL).status();
}

absl::Status RunFolder::MarkDone(const std::string& rank_name) const {
  return folder_.OpenFile(rank_name + kDoneSuffix, O_WRONLY | O_CREAT).status();
}

absl::Status RunFolder::MarkRetiring() const {
  return folder_.OpenFile(kRetiringFile, O_WRONLY | O_CREAT | O_EXCL).status();
}

absl::StatusOr<runs::Repeat> RunFolder::ReadRepeat(std::uint32_t count) const {
  return ReadRecord<runs::Repeat>(folder_.OpenFolder(absl::StrCat("repeat", count)));
}

absl::Status RunFolder::AddRepeat(std::uint32_t count, const runs::Repeat& repeat,
                                  std::uint64_t member_id) const {
  return Publish(folder_, absl::StrCat("repeat", count), member_id,
                 [&](const Folder& draft) { return WriteRecord(draft, repeat); });
}

void RunFolder::Sync(const std::string& rank_name) const {
  for (const std::string& name : {rank_name, std::string("."), std::string("..")}) {
    const absl::StatusOr<Folder> folder = folder_.OpenFolder(name);
    if (!folder.ok()) continue;
    if (const absl::StatusOr<UniqueFd> file = folder->OpenFile(kRecordFile, O_RDONLY); file.ok()) {
      fsync(file->get());
    }
    fsync(folder->fd());
  }
}

}  // namespace tensortap
