// One attached trainer: its ring, the thread that drains it, and the files that come of it.
//
// Threading: every method may be called from any thread.
#ifndef TENSORTAP_DAEMON_INGEST_PRODUCER_H_
#define TENSORTAP_DAEMON_INGEST_PRODUCER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "proto/unique_fd.h"

namespace tensortap {

struct ProducerOptions {
  v1::Config config;
  std::string framework;  // As in the header of dump.json.
  std::string job;        // Empty if the launcher gives none.
  std::int64_t pid = 0;
  // Tells the trainer's user something, in one line. Called on the producer's thread, and never
  // after Finish returns. It must not block.
  std::function<void(std::string)> notify;
};

struct ProducerStatus {
  std::optional<std::int32_t> rank;
  std::int64_t step = 0;
  bool recording = false;
  std::string last_call;
  std::uint64_t calls = 0;            // Seen since it attached.
  std::uint64_t records_written = 0;  // Of those, the ones that passed the filters.
  std::uint64_t records_dropped = 0;
  double ring_fill = 0;  // From 0 to 1.
  std::string problem;   // Why it was detached or can't be written; empty if all is well.
};

class Producer {
 public:
  // Claims the dump path, publishes the gate and starts draining.
  // InvalidArgument: the config or its dump_path is unusable, which is the user's to mend.
  // FailedPrecondition: the ring is unsealed, malformed or of another ABI version.
  static absl::StatusOr<std::unique_ptr<Producer>> Attach(ProducerOptions options, UniqueFd ring);

  Producer() = default;
  Producer(const Producer&) = delete;
  Producer& operator=(const Producer&) = delete;
  virtual ~Producer() = default;

  // Takes in what was committed, writes the open step's files, reports filters that never matched
  // and marks the ring as unread. For when the trainer is gone or the daemon is stopping. It may be
  // called again, and destruction implies it.
  virtual void Finish() = 0;

  // Never waits for the disk.
  [[nodiscard]] virtual ProducerStatus Status() const = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_INGEST_PRODUCER_H_
