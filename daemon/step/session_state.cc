#include "daemon/step/session_state.h"

#include <cstdint>
#include <string>
#include <utility>

#include "daemon/step/selection_report.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {

SessionState::SessionState(ProducerOptions producer_options, const ConfigRegistry& configs,
                           RingReader& reader, std::shared_ptr<UnsyncedPaths> changes)
    : options(std::move(producer_options)),
      ring(reader),
      keep_alive([&header = reader.header()] { AnnounceProgress(header); }),
      config(configs, run),
      storage(options.limits, options.allowed_roots, std::move(changes), run.notices) {}

bool SessionState::HasReachedLimit() const {
  // A flight recorder that may write nothing more can still raise its alarm.
  return run.tally.at_overflow_limit() || (storage.budget().is_exhausted() && !config.is_flight());
}

// NOLINTNEXTLINE(readability-make-member-function-const): it writes to the ring.
bool SessionState::StopTrainerAtLimit() {
  if (!HasReachedLimit()) return false;
  ring.header().finished_generation.store(config.generation());
  return true;
}

void SessionState::WarnIfNothingWasRecorded() const {
  if (ledger.has_opened_a_step() || options.config.idle() || config.gate().task == Task::kMonitor) {
    return;
  }
  // A launcher or a data loader's worker may create a debugger just by importing the script. Such a
  // process never calls start() or step(), and gets no warning.
  const std::int64_t last_step = ring.header().current_step.load();
  if (!run.has_sent_identity && last_step == 0) return;
  const std::string warning = DescribeUnreachedSteps(options.config, run.identity, last_step);
  if (!warning.empty()) run.notices.Say(warning);
}

void SessionState::UpdateStatus() {
  board.Update([this](v1::ProcessStatus& status) {
    run.Describe(status);
    status.set_state(is_recording() ? v1::ProcessStatus::STATE_RECORDING
                                    : v1::ProcessStatus::STATE_IDLE);
    if (has_trainer_exited) status.set_state(v1::ProcessStatus::STATE_EXITED);
    status.set_calls_in_step(open_step == nullptr ? 0 : ledger.calls_in_step());
    for (SessionListener* listener : listeners) listener->Describe(status);
  });
}

saved::Checkpoint SessionState::Save() {
  UpdateStatus();
  saved::Checkpoint checkpoint;
  *checkpoint.mutable_status() = board.ReadWithoutRates();
  run.Save(checkpoint);
  config.Save(checkpoint);
  storage.budget().Save(checkpoint);
  ledger.Save(checkpoint);
  for (const SessionListener* listener : listeners) listener->Save(checkpoint);
  return checkpoint;
}

void SessionState::Restore(const saved::Checkpoint& checkpoint) {
  board.Update([&](v1::ProcessStatus& status) { status = checkpoint.status(); });
  run.Restore(checkpoint);
  config.Restore(checkpoint);
  storage.budget().Restore(checkpoint);
  ledger.Restore(checkpoint);
  for (SessionListener* listener : listeners) listener->Restore(checkpoint);
}

void SessionState::Close() {
  // The status is updated twice, because some listeners have nothing to describe once closed.
  UpdateStatus();
  for (SessionListener* listener : listeners) listener->Close();
  config.Close();
  storage.KeepJournalBuffer({});
  UpdateStatus();
}

}  // namespace tensortap
