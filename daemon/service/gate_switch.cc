#include "daemon/service/gate_switch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/config/tasks.h"
#include "common/host/folder_id.h"

namespace tensortap {
namespace {

// After this time, a change that was neither committed nor withdrawn gives way to another.
constexpr std::chrono::seconds kPendingTimeout(15);
constexpr std::chrono::seconds kOwnChangeTimeout(5);
// A command's id is random, so it differs from this one.
constexpr std::uint64_t kOwnChangeId = ~std::uint64_t{0};
constexpr std::int64_t kMaxStep = std::int64_t{1} << 62;

absl::Status NotPending() {
  return absl::AbortedError(
      "The change is no longer waiting to be applied, because it expired or another one replaced "
      "it. Try again.");
}

// A dump of the next steps writes those steps, whatever the config selects or holds back.
v1::ConfigChange ChangeFor(const v1::ArmRequest& request, const v1::Config& base_config) {
  v1::ConfigChange change = request.change();
  if (request.step_count() != 0) {
    change.mutable_step()->Clear();
    change.set_idle(false);
    if (base_config.task() == v1::Config::TASK_FLIGHT && !change.has_task() &&
        !change.has_replacement()) {
      change.set_task("statistics");
    }
  }
  return change;
}

bool IsCheck(const v1::Config& config) {
  return IsTrainingCheck(GateTask(config.task())) || !config.checker_address().empty();
}

// Keeps in `config` what a trainer decides only once, or returns why the job can't be given it.
absl::Status FitToRunningJob(const v1::Config& running, v1::Config& config) {
  if (IsCheck(config)) {
    return absl::InvalidArgumentError(
        "A running job can't be switched to a training check. Start it with that task.");
  }
  // A trainer hooks either its framework or Ascend's runtime, and chooses when it starts.
  if (const bool was_l2 = running.level() == v1::Config::LEVEL_L2;
      was_l2 != (config.level() == v1::Config::LEVEL_L2)) {
    return absl::InvalidArgumentError(
        was_l2 ? "This job runs at level L2, which it can't leave. Keep the level, or restart the "
                 "job at the other one."
               : "A running job can't be switched to level L2. Start it at that level, idle if it "
                 "is to wait for `tensortap dump`.");
  }
  config.set_enable_dataloader(running.enable_dataloader());
  return absl::OkStatus();
}

}  // namespace

void GateSwitch::Resume(const v1::Resumption& resumption) {
  const std::lock_guard lock(mutex_);
  ConfigSchedule resumed = schedule_;
  resumed.Clear(0);
  for (const v1::GateOrder& gate : resumption.gates()) {
    if (gate.slot() >= kGateSlots) continue;
    resumed.Commit(gate.slot(), {.span = {.generation = gate.generation(),
                                          .first_step = gate.first_step(),
                                          .last_step = gate.last_step()},
                                 .config = gate.config()});
  }
  if (resumed.HasBaseConfig()) schedule_ = std::move(resumed);
  last_generation_ = std::max(last_generation_, resumption.last_generation());
}

absl::StatusOr<CheckedConfig> GateSwitch::Prepare(const v1::ArmRequest& request,
                                                  Producer& producer) {
  if (request.first_step() < 0 || request.first_step() >= kMaxStep || request.step_count() < 0 ||
      request.step_count() >= kMaxStep) {
    return absl::InvalidArgumentError("The first step or the count of steps is out of range.");
  }
  std::unique_lock lock(mutex_);
  if (IsCheck(schedule_.BaseConfig())) {
    return absl::InvalidArgumentError(
        "This job runs a training check, whose config can't be changed from outside. To dump "
        "beside a monitor, start the job with `tensortap run --idle`.");
  }
  absl::StatusOr<CheckedConfig> checked =
      ChangeConfig(schedule_.BaseConfig(), ChangeFor(request, schedule_.BaseConfig()));
  if (!checked.ok()) return checked;
  absl::Status status = FitToRunningJob(schedule_.BaseConfig(), checked->config);
  if (!status.ok()) return status;
  if (const std::optional<GateSpan> dump = schedule_.DumpAt(request.first_step())) {
    checked->warnings.push_back(absl::StrCat(
        "This ", request.step_count() == 0 ? "ends" : "interrupts", " the dump of steps ",
        dump->first_step, "-", dump->last_step, " at step ", request.first_step(), "."));
  }
  const bool is_dump = request.step_count() != 0;
  const GateSpan span{
      .first_step = request.first_step(),
      .last_step = is_dump ? request.first_step() + request.step_count() - 1 : kNoLastStep};
  // A dump must leave one slot free, so that recording can still be switched off.
  status = MakePending(request.id(), {.span = span, .config = checked->config}, is_dump ? 2 : 1,
                       producer.Status(0).step(), producer, lock);
  return status.ok() ? checked : status;
}

absl::Status GateSwitch::MakePending(std::uint64_t id, ConfigSchedule::Entry entry,
                                     std::size_t slots_needed, std::int64_t current_step,
                                     Producer& producer, std::unique_lock<std::mutex>& lock) {
  const Deadline now = Deadline::clock::now();
  if (pending_) {
    if (now < pending_->expiry) {
      return absl::AbortedError(absl::StrCat("Another change is being made. Try again in ",
                                             kPendingTimeout.count(), " seconds."));
    }
    Order(v1::GateOrder::ACTION_WITHDRAW, *pending_).IgnoreError();
    producer.RemoveConfig(pending_->entry.span.generation);
    pending_.reset();
  }
  const std::vector<std::size_t> free = schedule_.FreeSlots(current_step);
  if (free.size() < slots_needed) {
    return absl::ResourceExhaustedError(
        "Earlier changes have yet to finish, and the job can't queue any more. Try again when one "
        "of them has finished.");
  }
  producer.RemoveConfig(schedule_.Clear(free.front()));
  const std::uint32_t generation = entry.span.generation = ++last_generation_;
  pending_ = {.id = id, .slot = free.front(), .entry = entry, .expiry = now + kPendingTimeout};
  lock.unlock();

  absl::Status added = producer.AddConfig(generation, entry.config);
  v1::FolderId dump_folder;
  if (!entry.config.idle()) dump_folder = IdentifyFolder(entry.config.dump_path());
  lock.lock();
  if (!pending_ || pending_->entry.span.generation != generation) {
    producer.RemoveConfig(generation);
    return NotPending();
  }
  pending_->dump_folder = std::move(dump_folder);
  if (!added.ok()) pending_.reset();
  return added;
}

// A later generation overrules an earlier one. So every entry that is still needed is published
// again, in its old order, or the change would cancel a dump that was ordered for a later step.
absl::Status GateSwitch::ChangeNow(const v1::OwnChange& change, Producer& producer) {
  std::unique_lock lock(mutex_);
  // A command that is changing the job's config takes only a moment.
  changed_.wait_for(lock, kOwnChangeTimeout, [this] { return !pending_; });
  const v1::Config base = schedule_.BaseConfig();
  std::vector<ConfigSchedule::Entry> entries = schedule_.NeededEntries(change.current_step());
  lock.unlock();

  if (!WritesDump(GateTask(base.task())) || !base.checker_address().empty() ||
      (change.has_config() && IsCheck(base))) {
    return absl::InvalidArgumentError("A training check's config can't change while it runs.");
  }
  if (change.has_config()) {
    std::erase_if(entries, [](const auto& entry) { return entry.span.last_step == kNoLastStep; });
    entries.insert(entries.begin(), {.span = {}, .config = change.config()});
    absl::Status status = FitToRunningJob(base, entries.front().config);
    if (!status.ok()) return status;
  }
  for (ConfigSchedule::Entry& entry : entries) {
    // A config that applies now must still do so if the step number goes back.
    if (entry.span.last_step == kNoLastStep && entry.span.first_step <= change.current_step()) {
      entry.span.first_step = 0;
    }
    if (!change.dump_path().empty()) entry.config.set_dump_path(change.dump_path());
    absl::Status status = Publish(entry, change.current_step(), producer);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status GateSwitch::Publish(const ConfigSchedule::Entry& entry, std::int64_t current_step,
                                 Producer& producer) {
  const auto await = [this](const absl::StatusOr<std::uint64_t>& serial) {
    if (!serial.ok()) return serial.status();
    return AwaitReceipt(*serial, Deadline::clock::now() + kOwnChangeTimeout).status();
  };
  std::unique_lock lock(mutex_);
  absl::Status status = MakePending(kOwnChangeId, entry, 1, current_step, producer, lock);
  lock.unlock();
  if (!status.ok()) return status;
  status = await(Arm(kOwnChangeId));
  status.Update(await(Decide(kOwnChangeId, status.ok(), producer)));
  return status;
}

absl::StatusOr<std::uint64_t> GateSwitch::Arm(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (!pending_ || pending_->id != id) return NotPending();
  return Order(v1::GateOrder::ACTION_ARM, *pending_);
}

absl::StatusOr<std::uint64_t> GateSwitch::Decide(std::uint64_t id, bool commit,
                                                 Producer& producer) {
  const std::lock_guard lock(mutex_);
  if (!pending_ || pending_->id != id) return NotPending();
  Pending pending = *std::move(pending_);
  pending_.reset();
  changed_.notify_all();
  absl::StatusOr<std::uint64_t> serial =
      Order(commit ? v1::GateOrder::ACTION_COMMIT : v1::GateOrder::ACTION_WITHDRAW, pending);
  if (commit && serial.ok()) {
    schedule_.Commit(pending.slot, std::move(pending.entry));
  } else {
    producer.RemoveConfig(pending.entry.span.generation);
  }
  return serial;
}

absl::StatusOr<std::uint64_t> GateSwitch::Order(v1::GateOrder::Action action,
                                                const Pending& pending) {
  v1::GateOrder order;
  order.set_serial(++last_serial_);
  order.set_action(action);
  order.set_slot(static_cast<std::uint32_t>(pending.slot));
  order.set_generation(pending.entry.span.generation);
  if (action == v1::GateOrder::ACTION_ARM) {
    order.set_first_step(pending.entry.span.first_step);
    order.set_last_step(pending.entry.span.last_step);
    *order.mutable_config() = pending.entry.config;
    *order.mutable_dump_folder() = pending.dump_folder;
  }
  if (outbox_.PostOrder(std::move(order))) return last_serial_;
  return absl::UnavailableError(
      "The process has left, or its tensortap-link has stopped responding.");
}

absl::StatusOr<v1::GateReceipt> GateSwitch::AwaitReceipt(std::uint64_t serial, Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return last_receipt_.serial() >= serial; });
  if (last_receipt_.serial() == serial) {
    if (last_receipt_.error().empty()) return last_receipt_;
    return absl::InvalidArgumentError(last_receipt_.error());
  }
  return absl::DeadlineExceededError("The process didn't answer, and may be suspended or exiting.");
}

void GateSwitch::TakeReceipt(const v1::GateReceipt& receipt) {
  const std::lock_guard lock(mutex_);
  last_receipt_ = receipt;
  changed_.notify_all();
}

void GateSwitch::Describe(v1::ProcessStatus& status) const {
  const std::lock_guard lock(mutex_);
  const v1::Config& config = schedule_.At(status.step());
  status.set_task(config.task());
  status.set_level(config.level());
  status.set_dump_path(config.dump_path());
}

}  // namespace tensortap
