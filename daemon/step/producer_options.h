// What the daemon knows about a trainer when the trainer attaches.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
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
  RecordFeed* feed = nullptr;  // If it is set, the feed must outlive the producer.
  // Shows one line to the trainer's user. It is called on the producer's thread, must not block,
  // and is never called after Producer::Finish has returned.
  std::function<void(std::string)> notify;
  // Reports a trigger that this trainer's flight recorder or monitor found. The rules of `notify`
  // apply to it too.
  std::function<void(const v1::FlightWrite&)> on_flight = {};
  OutputLimits limits = {};
  std::uint32_t umask = 0;   // Files are created with the trainer's umask.
  UniqueFd replay_log = {};  // Without a replay log, no other daemon can take over.
  // Whether this daemon takes the trainer over from one that died.
  bool resumes = false;
  // The configs that the dead daemon had added after the first, by their generation.
  std::map<std::uint32_t, v1::Config> later_configs = {};
};

// Returns the name by which users and other daemons know the trainer's job.
inline std::string JobName(const v1::Trainer& trainer, bool has_rank) {
  if (!trainer.job().empty()) return trainer.job();
  if (has_rank && !trainer.group().empty()) return trainer.group();
  return absl::StrCat(trainer.host(), trainer.host().empty() ? "" : "-", "pid", trainer.pid());
}

}  // namespace tensortap
