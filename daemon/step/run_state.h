// What a trainer has told the daemon so far, and what its records add up to. All of it lasts from
// one step to the next.
//
// Threading: one caller at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "daemon/calls/entry_writer.h"
#include "daemon/calls/value_writer.h"
#include "daemon/checkpoint/checkpoint.pb.h"
#include "daemon/output/notices.h"
#include "daemon/ring/definition_table.h"
#include "daemon/ring/device_queue.h"
#include "daemon/step/producer_options.h"
#include "proto/abi/records.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

struct RunState {
  // `options` must outlive this object.
  explicit RunState(const ProducerOptions& options);

  [[nodiscard]] std::string job_name() const { return JobName(trainer, identity.rank != kNoRank); }

  // Returns the most that a chunk of a tensor can take in its file. An .npy file may widen
  // elements.
  [[nodiscard]] std::uint64_t MaxFileBytesOf(std::array<std::string_view, 2> chunk) const {
    return (chunk[0].size() + chunk[1].size()) * (dialect.saves_npy ? 2 : 1);
  }

  void Describe(v1::ProcessStatus& status) const;
  // What Describe reports is restored from the checkpoint's copy of the status. The definitions and
  // the device queue are rebuilt by the replay.
  void Save(saved::Checkpoint& checkpoint) const;
  void Restore(const saved::Checkpoint& checkpoint);

  const v1::Trainer& trainer;
  IdentityRecord identity;
  bool has_sent_identity = false;  // The trainer sends its rank with its first start().

  Notices notices;
  std::size_t missing_said = 0;  // How many kMissing sentences the user has been shown.

  Dialect dialect;
  DefinitionTable definitions;
  DeviceQueue device;
  ValueWriter values{definitions, device, dialect};
  RunTally tally;
  // The local time at which the trainer attached, as YYYYMMDDhhmmss. It names a folder at level L2.
  std::string start_time;
};

}  // namespace tensortap
