// One attached trainer: its ring, the thread that drains it, and the files that come of it.
//
// Threading: every method may be called from any thread.
#ifndef TENSORTAP_DAEMON_SESSION_PRODUCER_H_
#define TENSORTAP_DAEMON_SESSION_PRODUCER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/config/output_limits.h"
#include "common/files/allowed_roots.h"
#include "common/libc/unique_fd.h"
#include "proto/config.pb.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class RecordFeed;

struct ProducerOptions {
  v1::Config config;
  v1::Trainer trainer;
  AllowedRoots allowed_roots = {};
  RecordFeed* feed = nullptr;  // If set, it outlives the producer.
  // Tells the trainer's user something, in one line. Called on the producer's thread, and never
  // after Finish returns. It must not block.
  std::function<void(std::string)> notify;
  // The same, for what its flight recorder has written for a cause that it saw itself.
  std::function<void(const v1::FlightWrite&)> on_flight = {};
  OutputLimits limits = {};
  std::uint32_t umask = 0;   // The trainer's.
  UniqueFd replay_log = {};  // Without one, no other daemon can take over.
  // Whether it takes over from a daemon that died, which may have added `later_configs`.
  bool resumes = false;
  std::map<std::uint32_t, v1::Config> later_configs = {};  // By generation.
};

// The name by which users and other daemons know the job of a trainer that has a rank, or none.
std::string JobName(const v1::Trainer& trainer, bool has_rank);

class Producer {
 public:
  // Claims the dump path, publishes the gate and starts draining.
  // InvalidArgument: the config or its dump_path is unusable, which is the user's to mend.
  // FailedPrecondition: the ring is unsealed, malformed or of another ABI version, or it
  // can't be resumed.
  static absl::StatusOr<std::unique_ptr<Producer>> Attach(ProducerOptions options, UniqueFd ring);

  Producer() = default;
  Producer(const Producer&) = delete;
  Producer& operator=(const Producer&) = delete;
  virtual ~Producer() = default;

  // Takes in what was committed, writes the open step's files, reports filters that never matched
  // and marks the ring as unread. For when the trainer is gone or the daemon is stopping. It may be
  // called again, and destruction implies it.
  virtual void Finish() = 0;

  // Gets ready for steps under a later gate. InvalidArgument: as for Attach.
  virtual absl::Status AddConfig(std::uint32_t generation, const v1::Config& config) = 0;
  virtual void RemoveConfig(std::uint32_t generation) = 0;

  // Has its flight recorder write the newest so many steps, or with 0 all. It doesn't wait.
  virtual std::future<v1::FlightWrite> WriteFlight(const v1::FlightCause& cause,
                                                   std::uint32_t last_steps) = 0;

  // Never waits for the disk. It leaves out the trainer and the config.
  [[nodiscard]] virtual v1::ProcessStatus Status(std::size_t history) const = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SESSION_PRODUCER_H_
