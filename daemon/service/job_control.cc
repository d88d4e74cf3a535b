#include "daemon/service/job_control.h"

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "daemon/service/log.h"

namespace tensortap {
namespace {

// This must be shorter than the time for which a trainer waits at an armed step.
constexpr std::chrono::milliseconds kReceiptTimeout(1500);

using Process = v1::SwitchReply::Process;
using Serial = absl::StatusOr<std::uint64_t>;

// Holds a job's processes, and what each has answered so far.
class JobOrders {
 public:
  JobOrders(const AttachmentRegistry& registry, std::string_view job)
      : attachments_(registry.OfJob(job)) {
    for (const std::shared_ptr<Attachment>& attachment : attachments_) {
      const v1::ProcessStatus status = attachment->Describe(0);
      Process& process = *reply_.add_processes();
      if (status.has_rank()) process.set_rank(status.rank());
      process.set_pid(status.trainer().pid());
    }
  }

  // Calls `visit` for each process that has not failed.
  void Visit(const std::function<absl::Status(GateSwitch&, Producer&, Process&)>& visit) {
    for (int index = 0; index < reply_.processes_size(); ++index) {
      Process& process = *reply_.mutable_processes(index);
      if (!process.error().empty()) continue;
      Attachment& attachment = *attachments_[index];
      Producer* const producer = attachment.producer();
      process.set_error(producer == nullptr
                            ? "The process has left."
                            : visit(attachment.gates(), *producer, process).message());
    }
  }

  // Gives every order before it waits for any receipt.
  void Order(const std::function<Serial(GateSwitch&, Producer&)>& order) {
    std::map<const Process*, std::uint64_t> serials;
    Visit([&](GateSwitch& gates, Producer& producer, Process& process) {
      const Serial serial = order(gates, producer);
      serials[&process] = serial.value_or(0);
      return serial.status();
    });
    const auto deadline = std::chrono::steady_clock::now() + kReceiptTimeout;
    Visit([&](GateSwitch& gates, Producer& /*producer*/, Process& process) {
      const absl::StatusOr<v1::GateReceipt> receipt =
          gates.AwaitReceipt(serials[&process], deadline);
      if (receipt.ok()) {
        process.set_in_time(receipt->in_time());
        process.set_current_step(receipt->current_step());
      }
      return receipt.status();
    });
  }

  [[nodiscard]] absl::StatusOr<v1::SwitchReply> Reply() const {
    if (attachments_.empty()) return absl::NotFoundError("No process of that job is attached.");
    return reply_;
  }

 private:
  const std::vector<std::shared_ptr<Attachment>> attachments_;
  v1::SwitchReply reply_;
};

}  // namespace

absl::StatusOr<v1::SwitchReply> ArmJob(const AttachmentRegistry& registry,
                                       const v1::ArmRequest& request) {
  JobOrders orders(registry, request.job());
  orders.Visit([&](GateSwitch& gates, Producer& producer, Process& process) {
    const absl::StatusOr<CheckedConfig> checked = gates.Prepare(request, producer);
    if (checked.ok()) {
      *process.mutable_config() = checked->config;
      process.mutable_warnings()->Add(checked->warnings.begin(), checked->warnings.end());
    }
    return checked.status();
  });
  orders.Order([&](GateSwitch& gates, Producer& /*producer*/) { return gates.Arm(request.id()); });
  LogInfo("armed",
          absl::StrCat("Armed a change of job ", request.job(), " for step ", request.first_step(),
                       "."),
          {{"job", request.job()},
           {"first_step", request.first_step()},
           {"step_count", request.step_count()}});
  return orders.Reply();
}

absl::StatusOr<v1::SwitchReply> DecideJob(const AttachmentRegistry& registry,
                                          const v1::DecideRequest& request) {
  JobOrders orders(registry, request.job());
  orders.Order([&](GateSwitch& gates, Producer& producer) {
    return gates.Decide(request.id(), request.commit(), producer);
  });
  LogInfo(request.commit() ? "committed" : "withdrawn",
          absl::StrCat(request.commit() ? "Committed" : "Withdrew", " the change of job ",
                       request.job(), "."),
          {{"job", request.job()}});
  return orders.Reply();
}

}  // namespace tensortap
