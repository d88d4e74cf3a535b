// One producer's share in a dump_path. It hands out rank folders such that no run overwrites or
// mixes with another.
//
// Producers that overlap in time are one run, even on different machines: each holds a shared lock
// on a file there for as long as its DumpRoot lives. A second file, read and written under an
// exclusive lock, says which job and ranks the step folders belong to, and which producer has each
// rank.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_SINKS_DUMP_ROOT_H_
#define TENSORTAP_DAEMON_SINKS_DUMP_ROOT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "daemon/sinks/folder.h"
#include "daemon/sinks/notices.h"
#include "proto/records.h"
#include "proto/unique_fd.h"

namespace tensortap {

// Who writes, and where they may.
struct Claimant {
  std::string job;
  std::uint64_t id = 0;  // Random, and the same for each daemon that serves the producer.
  AllowedRoots allowed;
  FolderWriter writer = {};
};

std::string RankFolderName(std::int32_t rank);

class DumpRoot {
 public:
  // A daemon that died has let go of its locks, so its successor can't tell by them that the run
  // is still going.
  enum class Arrival : std::uint8_t { kNew, kResumed };

  // Creates the folder if need be. InvalidArgument: it is unusable.
  static absl::StatusOr<DumpRoot> Claim(const std::string& path, const Claimant& claimant,
                                        Arrival arrival);

  // Makes an empty step<N>/rank<R>. The first call of a new run moves the earlier run aside. If the
  // place is taken all the same, this folder and all later ones go under diverted/<number>.
  absl::StatusOr<Folder> MakeRankFolder(std::int64_t step, IdentityRecord identity,
                                        Notices& notices, const std::function<void()>& keep_alive);

  // The gradient probe's rank<R>, under the same rules. It may exist.
  absl::StatusOr<Folder> OpenOwnFolder(IdentityRecord identity, Notices& notices,
                                       const std::function<void()>& keep_alive);

  // One that an earlier daemon made for this producer.
  [[nodiscard]] absl::StatusOr<Folder> OpenRankFolder(std::int64_t step, std::int32_t rank,
                                                      std::uint32_t diversion) const;

  // The number under diverted/, or 0.
  [[nodiscard]] std::uint32_t diversion() const;
  // Goes on where an earlier daemon put the steps of this rank.
  void ResumeDiversion(std::int32_t rank, std::uint32_t diversion);

  // Where its step folders now go.
  [[nodiscard]] const Folder& folder() const { return diversion_ ? *diversion_ : folder_; }

 private:
  DumpRoot(Folder folder, std::string path, Claimant claimant, UniqueFd presence);

  static absl::StatusOr<DumpRoot> Open(const std::string& path, const Claimant& claimant,
                                       Arrival arrival);
  [[nodiscard]] absl::StatusOr<Folder> OpenDiversion(std::uint32_t diversion) const;

  // Returns whether the name is this producer's, as it is once it has been diverted.
  absl::StatusOr<bool> ClaimRank(const std::string& rank_name, std::int32_t world_size,
                                 Notices& notices, const std::function<void()>& keep_alive);
  [[nodiscard]] std::string WhyTaken(const std::string& rank_name) const;
  // Returns whether this producer is the first of its run to use that name.
  absl::StatusOr<bool> RegisterRank(const std::string& rank_name, std::int32_t world_size,
                                    Notices& notices, const std::function<void()>& keep_alive);
  absl::Status MoveEarlierRunAside(Notices& notices, const std::function<void()>& keep_alive);
  absl::Status Divert(const std::string& why, Notices& notices);

  Folder folder_;
  std::string path_;
  Claimant claimant_;
  UniqueFd presence_;
  absl::flat_hash_set<std::string> registered_ranks_;
  std::string last_rank_name_;
  std::optional<Folder> diversion_;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SINKS_DUMP_ROOT_H_
