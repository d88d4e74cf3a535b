// The parts of one trainer's session that every kind of step may use.
//
// Threading: one caller at a time.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/files/unsynced_paths.h"
#include "daemon/checkpoint/checkpoint.pb.h"
#include "daemon/output/storage.h"
#include "daemon/ring/ring_reader.h"
#include "daemon/step/active_config.h"
#include "daemon/step/config_registry.h"
#include "daemon/step/producer_options.h"
#include "daemon/step/run_state.h"
#include "daemon/step/status_board.h"
#include "daemon/step/step_ledger.h"
#include "daemon/step/step_sink.h"

namespace tensortap {

struct SessionState {
  // The references must outlive this object. `changes` is the list to which the folders of
  // `configs` add the paths that they change.
  SessionState(ProducerOptions producer_options, const ConfigRegistry& configs, RingReader& reader,
               std::shared_ptr<UnsyncedPaths> changes);

  // Returns whether the active config will record no more steps, because it has reached
  // `overflow_nums` or --max-bytes.
  [[nodiscard]] bool HasReachedLimit() const;
  // If a limit is reached, tells the trainer to stop sending records and returns true.
  bool StopTrainerAtLimit();

  [[nodiscard]] bool is_recording() const {
    return open_step != nullptr && open_step->is_recording();
  }

  // Call it when the trainer has gone. It tells the user why no step was recorded, if none was.
  void WarnIfNothingWasRecorded() const;

  // These four pass the call on to each part and each listener.
  void UpdateStatus();
  saved::Checkpoint Save();
  void Restore(const saved::Checkpoint& checkpoint);
  void Close();

  const ProducerOptions options;
  RingReader& ring;
  mutable StatusBoard board{ring};
  // Shows the trainer that the daemon is still working. Call it often during slow work.
  const std::function<void()> keep_alive;

  RunState run{options};
  ActiveConfig config;
  Storage storage;
  StepLedger ledger{run, config, storage, board};

  std::vector<SessionListener*> listeners;
  // The RingSession sets these two. No step is open between steps, or in one that is not selected.
  StepSink* open_step = nullptr;
  bool has_trainer_exited = false;
  // Whether the records come from the replay log of a daemon that died.
  bool is_replaying = false;
};

}  // namespace tensortap
