// One attached trainer: its ring, the thread that drains the ring, and the files that result.
//
// Threading: every method may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"
#include "daemon/step/producer_options.h"
#include "proto/config.pb.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class Producer {
 public:
  // Claims the dump path, publishes the gate and starts draining the ring.
  // InvalidArgument: the config or its dump_path is unusable, and the user must correct it.
  // FailedPrecondition: the ring is unsealed, malformed or of another ABI version, or it can't be
  // taken over.
  static absl::StatusOr<std::unique_ptr<Producer>> Attach(ProducerOptions options, UniqueFd ring);

  Producer() = default;
  Producer(const Producer&) = delete;
  Producer& operator=(const Producer&) = delete;
  virtual ~Producer() = default;

  // Reads what is left in the ring, writes the open step's files, and tells the trainer that the
  // ring is no longer read. Call it when the trainer is gone or the daemon is stopping. It may be
  // called more than once, and the destructor calls it too.
  virtual void Finish() = 0;

  // Registers a config that later steps may use. InvalidArgument has the same meaning as in Attach.
  virtual absl::Status AddConfig(std::uint32_t generation, const v1::Config& config) = 0;
  virtual void RemoveConfig(std::uint32_t generation) = 0;

  // Asks the flight recorder to write its newest `last_steps` steps, or all of them if that is 0.
  virtual std::future<v1::FlightWrite> WriteFlight(const v1::FlightCause& cause,
                                                   std::uint32_t last_steps) = 0;

  // Returns the status with the summaries of the last `history` steps, but without the trainer and
  // the config. It never waits for the disk.
  [[nodiscard]] virtual v1::ProcessStatus Status(std::size_t history) const = 0;
};

}  // namespace tensortap
