#include "daemon/output/run_enrollment.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/formats/runs/run_matching.h"
#include "daemon/output/earlier_run.h"
#include "daemon/output/run_watch.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;
using Liveness = RunWatch::Liveness;

constexpr std::chrono::milliseconds kFirstPause(5);
constexpr std::chrono::milliseconds kLongestPause(200);
// A late rank looks just like the first rank of a rerun. It waits this long for another rank of the
// rerun, which would find its own rank taken and begin a new run.
constexpr std::chrono::seconds kRerunWait(3);
// Each rank compares itself with at most this many others, so that the total cost doesn't grow with
// the square of the job's size.
constexpr std::size_t kMaxComparedMembers = 16;
// Losing a race means that another process has made progress, so only a fault could reach this.
constexpr int kMaxLostRaces = 10'000;

// What the records of a run say about the process.
enum class Match : std::uint8_t {
  kOtherJob,
  kPeer,
  kPeerIfAlive,
  kPeerIfAliveOrLate,
};

class Enrollment {
 public:
  Enrollment(const Folder& dump, const JoiningProcess& process, Notices& notices,
             const std::function<void()>& keep_alive)
      : dump_(dump), process_(process), notices_(notices), keep_alive_(keep_alive) {}

  // Returns whether the process is now a member of a run. If not, it must be called again later.
  // AlreadyExists or NotFound: another process has changed the runs meanwhile.
  absl::StatusOr<bool> Advance() {
    absl::StatusOr<std::vector<std::uint32_t>> numbers = ListNumbers(dump_, kRunsFolder);
    if (!numbers.ok()) return numbers.status();
    if (numbers->empty()) return BeginMainRun(1);
    const std::uint32_t newest_number = numbers->back();
    const absl::StatusOr<RunFolder> newest = RunFolder::Open(dump_, newest_number);
    if (!newest.ok()) return newest.status();
    // The runs before the main run are being moved to earlier_runs/.
    std::erase_if(*numbers,
                  [&](std::uint32_t number) { return number < newest->record().main_run(); });

    const absl::StatusOr<Survey> survey = SurveyRuns(*numbers);
    if (!survey.ok()) return survey.status();
    if (!newest->IsStillAtPath()) return absl::NotFoundError("the run has just been retired");
    if (survey->own_run) return Join(*survey->own_run);
    if (survey->may_yet_find_peers) return false;
    if (survey->late_run) {
      return Clock::now() - began_ < kRerunWait ? absl::StatusOr<bool>(false)
                                                : Join(*survey->late_run);
    }
    // A process that exits just as it is looked at seems alive, but only once.
    const bool was_alive = std::exchange(was_alive_, survey->liveness == Liveness::kAlive);
    if (survey->liveness == Liveness::kOver) return BeginMainRun(newest_number + 1);
    if (!was_alive || !was_alive_) return false;
    return BeginDivertedRun(newest_number + 1, newest->record().main_run());
  }

 private:
  struct Survey {
    std::optional<std::uint32_t> own_run;
    std::optional<std::uint32_t> late_run;
    bool may_yet_find_peers = false;
    Liveness liveness = Liveness::kOver;  // This covers all the runs together.
  };

  absl::StatusOr<Survey> SurveyRuns(const std::vector<std::uint32_t>& numbers) {
    Survey survey;
    for (const std::uint32_t number : numbers) {
      const absl::StatusOr<RunFolder> run = RunFolder::Open(dump_, number);
      const absl::StatusOr<Match> match = run.ok() ? MatchWith(*run) : run.status();
      if (!match.ok()) return match.status();
      if (*match == Match::kOtherJob && survey.liveness == Liveness::kAlive) continue;
      const absl::StatusOr<Liveness> liveness =
          *match == Match::kPeer ? Liveness::kAlive : watch_.Check(*run, process_.rank_name);
      if (!liveness.ok()) return liveness.status();
      survey.liveness = std::max(survey.liveness, *liveness);
      if (*match == Match::kOtherJob) continue;
      if (*liveness == Liveness::kAlive) {
        survey.own_run = number;
        break;
      }
      survey.may_yet_find_peers |= *liveness == Liveness::kUnclear;
      if (*match == Match::kPeerIfAliveOrLate) survey.late_run = number;
    }
    return survey;
  }

  [[nodiscard]] absl::StatusOr<Match> MatchWith(const RunFolder& run) const {
    absl::StatusOr<std::vector<RunFolder::Rank>> ranks = run.ListRanks();
    if (!ranks.ok()) return ranks.status();
    if (ranks->empty() ||
        std::ranges::find(*ranks, process_.rank_name, &RunFolder::Rank::name) != ranks->end()) {
      return Match::kOtherJob;
    }
    ranks->resize(std::min(ranks->size(), kMaxComparedMembers));
    bool overlaps = run.number() > process_.newest_run_at_claim;
    bool may_be_late = false;
    for (const RunFolder::Rank& rank : *ranks) {
      const absl::StatusOr<runs::Member> member = run.ReadMember(rank.name);
      if (!member.ok()) return member.status();
      if (!MayShareRun(process_.member, *member)) return Match::kOtherJob;
      overlaps |= StartBeside(*member) < run.LastSeen({rank.name, RunFolder::Presence::kPresent});
      may_be_late |= MayJoinLate(process_.member, *member);
    }
    if (overlaps) return Match::kPeer;
    return may_be_late ? Match::kPeerIfAliveOrLate : Match::kPeerIfAlive;
  }

  // A process may be much older than its work, if it is a notebook or has dumped with another
  // config before. So its own start counts only beside a rank that does the same work.
  [[nodiscard]] std::int64_t StartBeside(const runs::Member& member) const {
    const bool is_alike = process_.member.world_size() != 0 && member.world_size() != 0 &&
                          process_.member.config_checksum() == member.config_checksum();
    return is_alike ? process_.started_ms : process_.claimed_ms;
  }

  static absl::StatusOr<bool> Enrolled(const absl::Status& status) {
    if (!status.ok()) return status;
    return true;
  }

  [[nodiscard]] absl::StatusOr<bool> Join(std::uint32_t number) const {
    const absl::StatusOr<RunFolder> run = RunFolder::Open(dump_, number);
    return Enrolled(run.ok() ? run->AddMember(process_.rank_name, process_.member) : run.status());
  }

  [[nodiscard]] absl::StatusOr<bool> BeginMainRun(std::uint32_t number) const {
    const absl::StatusOr<std::vector<std::uint32_t>> earlier =
        ListNumbers(dump_, kEarlierRunsFolder);
    // If that name is not a folder's, it matters only when there is something to move.
    if (!earlier.ok() && !absl::IsAlreadyExists(earlier.status())) return earlier.status();
    runs::Run run;
    run.set_main_run(number);
    run.set_earlier_run(!earlier.ok() || earlier->empty() ? 1 : earlier->back() + 1);
    return Enrolled(RunFolder::Create(dump_, number, run, process_.rank_name, process_.member));
  }

  [[nodiscard]] absl::StatusOr<bool> BeginDivertedRun(std::uint32_t number,
                                                      std::uint32_t main_number) const {
    // The earlier run is moved first, or the new folder could be moved away with its diverted/.
    const absl::StatusOr<RunFolder> main = RunFolder::Open(dump_, main_number);
    absl::Status status =
        main.ok() ? MoveEarlierRunAside(dump_, *main, notices_, keep_alive_) : main.status();
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    const absl::StatusOr<std::uint32_t> diversion = MakeNumbered(dump_, kDivertedFolder);
    if (!diversion.ok()) return diversion.status();
    runs::Run run;
    run.set_main_run(main_number);
    run.set_diversion(*diversion);
    status = RunFolder::Create(dump_, number, run, process_.rank_name, process_.member);
    if (!status.ok()) RemoveNumbered(dump_, kDivertedFolder, *diversion);
    return Enrolled(status);
  }

  const Folder& dump_;
  const JoiningProcess& process_;
  Notices& notices_;
  const std::function<void()>& keep_alive_;
  const Clock::time_point began_ = Clock::now();
  RunWatch watch_;
  bool was_alive_ = false;
};

}  // namespace

absl::StatusOr<std::optional<RunFolder>> FindOwnRun(const Folder& dump,
                                                    const std::string& rank_name,
                                                    std::uint64_t member_id) {
  const absl::StatusOr<std::vector<std::uint32_t>> numbers = ListNumbers(dump, kRunsFolder);
  if (!numbers.ok()) return numbers.status();
  for (const std::uint32_t number : *numbers) {
    absl::StatusOr<RunFolder> run = RunFolder::Open(dump, number);
    const absl::StatusOr<runs::Member> member =
        run.ok() ? run->ReadMember(rank_name) : run.status();
    if (member.ok() && member->id() == member_id) return std::optional(*std::move(run));
    if (!member.ok() && !absl::IsNotFound(member.status())) return member.status();
  }
  return std::optional<RunFolder>();
}

absl::StatusOr<RunFolder> Enroll(const Folder& dump, const JoiningProcess& process,
                                 Notices& notices, const std::function<void()>& keep_alive) {
  Enrollment enrollment(dump, process, notices, keep_alive);
  std::chrono::milliseconds pause = kFirstPause;
  for (int lost_races = 0;;) {
    // This also finds a membership whose rename NFS carried out but reported as failed.
    absl::StatusOr<std::optional<RunFolder>> own =
        FindOwnRun(dump, process.rank_name, process.member.id());
    if (!own.ok()) return own.status();
    if (*own) return **std::move(own);
    const absl::StatusOr<bool> is_enrolled = enrollment.Advance();
    keep_alive();
    if (!is_enrolled.ok()) {
      const absl::Status& why = is_enrolled.status();
      const bool is_race = absl::IsAlreadyExists(why) || absl::IsNotFound(why);
      if (!is_race || !dump.IsStillAtPath() || ++lost_races > kMaxLostRaces) return why;
    } else if (!*is_enrolled) {
      std::this_thread::sleep_for(pause);
      pause = std::min(pause * 2, kLongestPause);
    }
  }
}

}  // namespace tensortap
