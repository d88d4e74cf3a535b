// One producer's share in a dump_path. It hands out rank folders such that two runs never mix and
// one run is never split, even across machines and without file locks. run_enrollment.h says how.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_OUTPUT_DUMP_ROOT_H_
#define TENSORTAP_DAEMON_OUTPUT_DUMP_ROOT_H_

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

// Who writes, and where they may.
struct Claimant {
  v1::Trainer trainer;
  std::uint64_t id = 0;  // Random, and the same for each daemon that serves the producer.
  std::uint32_t config_checksum = 0;
  AllowedRoots allowed;
  FolderWriter writer = {};
  // The moment from which the ages in the trainer's `launch` count.
  std::chrono::steady_clock::time_point attached = std::chrono::steady_clock::now();
};

std::string RankFolderName(std::int32_t rank);

class DumpRoot {
 public:
  // A producer that another daemon has served is never refused for its file system.
  enum class Arrival : std::uint8_t { kNew, kResumed };

  // Creates the folder if need be. InvalidArgument: it is unusable, and nothing was left behind.
  static absl::StatusOr<DumpRoot> Claim(const std::string& path, const Claimant& claimant,
                                        Arrival arrival);

  DumpRoot(DumpRoot&& other) noexcept;
  DumpRoot& operator=(DumpRoot&& other) noexcept;
  ~DumpRoot();

  // Makes an empty step<N>/rank<R>. The first call of a new run moves the earlier run aside. If
  // another run is still writing, or the step exists already, the folder goes under diverted/<N>.
  absl::StatusOr<Folder> MakeRankFolder(std::int64_t step, IdentityRecord identity,
                                        Notices& notices, const std::function<void()>& keep_alive);

  // The gradient probe's rank<R>, under the same rules. It may exist.
  absl::StatusOr<Folder> OpenOwnFolder(IdentityRecord identity, Notices& notices,
                                       const std::function<void()>& keep_alive);

  // One that an earlier daemon made for this producer.
  [[nodiscard]] absl::StatusOr<Folder> OpenRankFolder(std::int64_t step, std::int32_t rank,
                                                      std::uint32_t diversion) const;

  // The number under diverted/, or 0.
  [[nodiscard]] std::uint32_t diversion() const { return diversion_number_; }
  // Goes on where an earlier daemon put the steps of this rank.
  void ResumeDiversion(std::int32_t rank, std::uint32_t diversion);

  // Tells other runs that the trainer is gone, and that only its last files remain to be written.
  void AnnounceLeaving();

  // Where its step folders now go.
  [[nodiscard]] const Folder& folder() const { return diversion_ ? *diversion_ : base(); }

 private:
  DumpRoot(Folder folder, std::string path, Claimant claimant);

  static absl::StatusOr<DumpRoot> Open(const std::string& path, const Claimant& claimant,
                                       Arrival arrival);

  // The dump path, or the folder in earlier_runs/ to which a later run has moved this one.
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
  // Goes on to the folder that the run's ranks share for their next use of a step number.
  absl::Status DivertRepeat();

  Folder folder_;
  std::string path_;
  Claimant claimant_;
  // The moment of the claim, also by the file system's clock, and the newest run at that moment.
  std::chrono::steady_clock::time_point claimed_;
  std::int64_t claimed_ms_ = 0;
  std::uint32_t newest_run_at_claim_ = 0;

  std::unique_ptr<RunMembership> membership_;  // Null until the process first writes.
  bool has_entered_ = false;                   // Whether the run's folder is ready for steps.
  bool is_leaving_ = false;
  std::optional<Folder> moved_to_;
  std::optional<Folder> diversion_;
  std::uint32_t diversion_number_ = 0;
  std::uint32_t repeats_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_OUTPUT_DUMP_ROOT_H_
