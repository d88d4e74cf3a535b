// A dump path keeps a folder for each run, which lists the run's processes and where they write.
//
//   .tensortap-runs/<number>/
//       record               a runs::Run
//       ready                exists once the earlier run is out of the way
//       repeat<k>/record     a runs::Repeat
//       rank<R>/record       a runs::Member, whose daemon keeps updating its modification time
//       rank<R>.leaving      the trainer is gone, and its daemon is writing the last files
//       rank<R>.left         nothing more will be written
//       rank<R>.done         the trainer is exiting, and all its steps are written
//       retiring             one process has undertaken to remove this folder
//
// The whole folder is removed when a run ends in good order; see daemon/output/run_retirement.h.
//
// Many machines share these files, and locks may not work between them. So each folder is filled
// under a temporary name and then renamed into place, which only one contender can do.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/runs/run_records.pb.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

inline constexpr char kRunsFolder[] = ".tensortap-runs";
// A retired run leaves each runs::Member that may have a later attempt in this file of a rank's
// first step.
inline constexpr char kLaunchFile[] = ".launch";
inline constexpr char kEarlierRunsFolder[] = "earlier_runs";
inline constexpr char kDivertedFolder[] = "diverted";

inline constexpr std::chrono::seconds kHeartbeatInterval(2);
// A process that has missed its heartbeats for this long counts as dead.
inline constexpr std::chrono::seconds kHeartbeatTimeout(10);

// Returns the numbers that name the entries of <parent>/<series>, in rising order. The list is
// empty if that folder doesn't exist.
absl::StatusOr<std::vector<std::uint32_t>> ListNumbers(const Folder& parent,
                                                       const std::string& series);
absl::StatusOr<Folder> OpenNumbered(const Folder& parent, const std::string& series,
                                    std::uint32_t number);
// Makes <parent>/<series>/<number> with a number above all that are there, and returns the number.
absl::StatusOr<std::uint32_t> MakeNumbered(const Folder& parent, const std::string& series);
// Removes <parent>/<series>/<number> if it is empty.
void RemoveNumbered(const Folder& parent, const std::string& series, std::uint32_t number);

// Returns milliseconds since 1970, or nothing if the file can't be examined.
std::optional<std::int64_t> ModificationTime(int file);

absl::Status WriteLaunchFile(const Folder& rank, const runs::Member& member);
// Returns a member without an id if the folder has no such file.
absl::StatusOr<runs::Member> ReadLaunchFile(const Folder& rank);

class RunFolder {
 public:
  enum class Presence : std::uint8_t { kPresent, kLeaving, kLeft };

  struct Rank {
    std::string name;
    Presence presence;
    bool is_done = false;
  };

  // A record that can't be parsed, as after a power cut, is read as an empty one.
  static absl::StatusOr<RunFolder> Open(const Folder& dump, std::uint32_t number);
  // Makes a run with its first member. AlreadyExists: another run has taken that number.
  static absl::Status Create(const Folder& dump, std::uint32_t number, const runs::Run& run,
                             const std::string& rank_name, const runs::Member& member);

  // AlreadyExists: the run has that rank.
  absl::Status AddMember(const std::string& rank_name, const runs::Member& member) const;
  // Returns the ranks in the order of their names.
  [[nodiscard]] absl::StatusOr<std::vector<Rank>> ListRanks() const;
  [[nodiscard]] absl::StatusOr<runs::Member> ReadMember(const std::string& rank_name) const;

  // Opens the file whose modification time says when the rank last had that presence. With O_CREAT
  // among the flags, it announces that presence.
  [[nodiscard]] absl::StatusOr<UniqueFd> OpenPresenceFile(const Rank& rank, int flags) const;
  // Removes the file that announced `rank.presence`, which must not be kPresent.
  void RemovePresenceFile(const Rank& rank) const;
  [[nodiscard]] std::optional<std::int64_t> LastSeen(const Rank& rank) const;

  [[nodiscard]] bool IsReady() const;
  // AlreadyExists: another process has marked the run as ready.
  absl::Status MarkReady() const;

  absl::Status MarkDone(const std::string& rank_name) const;
  // AlreadyExists: another process has marked the run as retiring.
  absl::Status MarkRetiring() const;

  // Repeats are counted from 1. NotFound: there has been no such repeat.
  [[nodiscard]] absl::StatusOr<runs::Repeat> ReadRepeat(std::uint32_t count) const;
  // AlreadyExists: another process has added that repeat.
  absl::Status AddRepeat(std::uint32_t count, const runs::Repeat& repeat,
                         std::uint64_t member_id) const;

  // Waits until the records of the run and of that rank would survive a power cut.
  void Sync(const std::string& rank_name) const;

  // Returns false once the run has been moved to earlier_runs/, or deleted.
  [[nodiscard]] bool IsStillAtPath() const { return folder_.IsStillAtPath(); }
  [[nodiscard]] std::uint32_t number() const { return number_; }
  [[nodiscard]] const runs::Run& record() const { return record_; }

 private:
  RunFolder(Folder folder, std::uint32_t number, runs::Run record)
      : folder_(std::move(folder)), number_(number), record_(std::move(record)) {}

  Folder folder_;
  std::uint32_t number_;
  runs::Run record_;
};

}  // namespace tensortap
