// One trainer's use of a dump path. It hands out rank folders so that two runs never mix and one
// run is never split, even across machines and without file locks. run_enrollment.h says how.
//
// Threading: one caller at a time.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "daemon/output/notices.h"
#include "proto/abi/records.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class RunFolder;
class RunMembership;

// Identifies the trainer that writes to a dump path, and says where it may write.
struct DumpOwner {
  v1::Trainer trainer;
  std::uint64_t id = 0;  // The id is random, and stays the same when another daemon takes over.
  std::uint32_t config_checksum = 0;
  AllowedRoots allowed;
  FolderWriter writer = {};
  // The ages in the trainer's `launch` are counted back from this moment.
  std::chrono::steady_clock::time_point attached = std::chrono::steady_clock::now();
};

std::string RankFolderName(std::int32_t rank);

// Deletes step<N>/rank<R> below `root` if it is still the folder with that inode, and then the
// step's folder if that is empty.
void RemoveRankFolder(const Folder& root, std::int64_t step, std::int32_t rank, std::uint64_t inode,
                      const std::function<void()>& keep_alive);

class DumpRoot {
 public:
  // A producer that another daemon has served is never refused for its file system.
  enum class Arrival : std::uint8_t { kNew, kResumed };

  // Creates the folder if need be. InvalidArgument: it is unusable, and nothing was left behind.
  static absl::StatusOr<DumpRoot> Claim(const std::string& path, const DumpOwner& owner,
                                        Arrival arrival);

  DumpRoot(DumpRoot&& other) noexcept;
  DumpRoot& operator=(DumpRoot&& other) noexcept;
  ~DumpRoot();

  // Makes an empty step<N>/rank<R>. The first call of a new run moves the earlier run aside. If
  // another run is still writing, or the step exists already, the folder goes under diverted/<N>.
  absl::StatusOr<Folder> MakeRankFolder(std::int64_t step, IdentityRecord identity,
                                        Notices& notices, const std::function<void()>& keep_alive);

  // Opens or makes the gradient probe's folder rank<R>, under the same rules.
  absl::StatusOr<Folder> OpenOwnFolder(IdentityRecord identity, Notices& notices,
                                       const std::function<void()>& keep_alive);

  // Opens a folder that an earlier daemon made for this trainer.
  [[nodiscard]] absl::StatusOr<Folder> OpenRankFolder(std::int64_t step, std::int32_t rank,
                                                      std::uint32_t diversion) const;

  // Returns N if the steps go to diverted/N, or 0 if they go to the dump path itself.
  [[nodiscard]] std::uint32_t diversion() const { return diversion_number_; }
  // Continues in the folder where an earlier daemon put this rank's steps.
  void ResumeDiversion(std::int32_t rank, std::uint32_t diversion);

  // Tells other runs that the trainer is gone, and that only its last files remain to be written.
  void AnnounceLeaving();

  // Leaves the run, if the dump path holds nothing else, and removes its records if this process is
  // the last. Call it only once the trainer is exiting. See run_retirement.h for `is_recorded`.
  void Retire(const std::function<bool(std::int32_t rank)>& is_recorded);

  // Returns the folder in which the step folders are now made.
  [[nodiscard]] const Folder& folder() const { return diversion_ ? *diversion_ : base(); }

 private:
  DumpRoot(Folder folder, std::string path, DumpOwner owner);

  static absl::StatusOr<DumpRoot> Open(const std::string& path, const DumpOwner& owner,
                                       Arrival arrival);

  // Returns the dump path, or the folder in earlier_runs/ to which a later run has moved this one.
  [[nodiscard]] const Folder& base() const { return moved_to_ ? *moved_to_ : folder_; }
  [[nodiscard]] absl::StatusOr<Folder> OpenDiversion(std::uint32_t diversion) const;
  absl::Status UseDiversion(std::uint32_t diversion);

  // Makes sure that the process is a member of a run, and that folder() is that run's.
  absl::Status EnterRun(const std::string& rank_name, std::int32_t world_size, Notices& notices,
                        const std::function<void()>& keep_alive);
  absl::StatusOr<RunFolder> EnrollAs(const std::string& rank_name, std::int32_t world_size,
                                     Notices& notices, const std::function<void()>& keep_alive);
  // Looks for the run that has this process already. NotFound: there is none.
  absl::Status ReturnToRun(const std::string& rank_name);
  absl::Status StartMembership(RunFolder run, const std::string& rank_name,
                               std::optional<Folder> moved_to);
  // Switches to the diverted folder that the run's ranks share when they use a step number again.
  absl::Status DivertRepeat();

  Folder folder_;
  std::string path_;
  DumpOwner owner_;
  // These record when the dump path was claimed, by our clock and by the file system's, and which
  // run was the newest there at that time.
  std::chrono::steady_clock::time_point claimed_;
  std::int64_t claimed_ms_ = 0;
  std::uint32_t newest_run_at_claim_ = 0;

  std::unique_ptr<RunMembership> membership_;  // It is null until the process first writes.
  bool has_entered_ = false;                   // The run's folder is ready for steps.
  bool is_leaving_ = false;
  bool is_retired_ = false;
  std::optional<Folder> moved_to_;
  std::optional<Folder> diversion_;
  std::uint32_t diversion_number_ = 0;
  std::uint32_t repeats_ = 0;
};

}  // namespace tensortap
