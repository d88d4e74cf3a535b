// Carries out one trainer's part in a job-wide change of config (proto/abi/gate_board.h). The
// trainer's link changes the gate board on this class's orders.
//
// Giving an order is separate from awaiting its receipt, so that all of a job's links can work at
// once.
//
// Threading: every method may be called from any thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "common/config/read_config.h"
#include "daemon/service/config_schedule.h"
#include "daemon/service/outbox.h"
#include "daemon/session/producer.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class GateSwitch {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  // `outbox` must outlive this object.
  GateSwitch(v1::Config first, Outbox& outbox) : outbox_(outbox), schedule_(std::move(first)) {}

  // Takes over the board as an earlier daemon left it.
  void Resume(const v1::Resumption& resumption);

  // Works out the new config and has `producer` get ready for it, which may wait for the disk.
  absl::StatusOr<CheckedConfig> Prepare(const v1::ArmRequest& request, Producer& producer);

  // These send the link an order about the change that was prepared under `id`. They return a
  // serial number for AwaitReceipt.
  absl::StatusOr<std::uint64_t> Arm(std::uint64_t id);
  absl::StatusOr<std::uint64_t> Decide(std::uint64_t id, bool commit, Producer& producer);

  // Carries out a change that the trainer has asked for, and returns once the board shows it. The
  // caller must not be the thread that takes the receipts.
  absl::Status ChangeNow(const v1::OwnChange& change, Producer& producer);

  absl::StatusOr<v1::GateReceipt> AwaitReceipt(std::uint64_t serial, Deadline deadline);
  void TakeReceipt(const v1::GateReceipt& receipt);

  // Fills in the task, the level and the dump path of the status's step.
  void Describe(v1::ProcessStatus& status) const;

 private:
  struct Pending {
    std::uint64_t id;
    std::size_t slot;
    ConfigSchedule::Entry entry;
    Deadline expiry;
    v1::FolderId dump_folder = {};
  };

  // Makes `entry` the pending change, with the next generation. `lock` holds the mutex, and is
  // released while the producer gets ready.
  absl::Status MakePending(std::uint64_t id, ConfigSchedule::Entry entry, std::size_t slots_needed,
                           std::int64_t current_step, Producer& producer,
                           std::unique_lock<std::mutex>& lock);
  absl::Status Publish(const ConfigSchedule::Entry& entry, std::int64_t current_step,
                       Producer& producer);
  absl::StatusOr<std::uint64_t> Order(v1::GateOrder::Action action, const Pending& pending);

  Outbox& outbox_;
  mutable std::mutex mutex_;         // The mutex is never held while waiting for the disk.
  std::condition_variable changed_;  // This follows `pending_` and `last_receipt_`.
  ConfigSchedule schedule_;
  std::optional<Pending> pending_;
  std::uint32_t last_generation_ = kFirstGeneration;
  std::uint64_t last_serial_ = 0;
  v1::GateReceipt last_receipt_;
};

}  // namespace tensortap
