// A Session is one attachment to the daemon, and holds the state behind a tt_session.
//
// Threading: one caller at a time; WithSession in handles.h holds the lock.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "client/definitions.h"
#include "client/device_tickets.h"
#include "client/kernel_files.h"
#include "client/link_process.h"
#include "client/ring/ring_writer.h"
#include "client/stats/tensor_view.h"
#include "client/tensortap.h"
#include "client/value_buffer.h"
#include "common/libc/launcher_rank.h"
#include "proto/abi/call_filter.h"
#include "proto/abi/gate_board.h"

namespace tensortap {

class Session {
 public:
  // The ring's gate must have been published. `link` must outlive the session.
  Session(std::unique_ptr<RingWriter> ring, LinkProcess& link);

  [[nodiscard]] const RingWriter& ring() const { return *ring_; }
  [[nodiscard]] const GateFollower& gates() const { return gates_; }
  Definitions& definitions() { return definitions_; }
  DeviceTickets& device_tickets() { return device_tickets_; }

  void SetRank(IdentityRecord identity);
  void SetStep(std::int64_t step);
  // Does nothing unless a step is open.
  void EndStep(FlushReason reason);
  [[nodiscard]] bool StepIsSelected() const;
  // These two return -1 if there is no such step.
  [[nodiscard]] std::int64_t NextSelectedStep(std::int64_t from) const;
  [[nodiscard]] std::int64_t NextSkippedStep(std::int64_t from) const;
  bool Start();
  void Stop();
  void Exit();

  void BeginCall(tt_call& call);
  void EndCall(tt_call& call);
  std::uint8_t WantsParameterGradient(std::uint32_t module);

  // These do nothing while recording is off.
  void SendCall(RecordKind kind, const tt_call& call, const ValueBuffer* values);
  void SendValue(RecordKind kind, std::uint32_t name, Bytes record, const ValueBuffer& value);
  void SendRecord(RecordKind kind, Bytes record, const ValueBuffer& value);
  void SendCutShort(std::string_view sentence);
  void SendState(StateRecord record, const ValueBuffer& value);
  void SetPass(PassRecord pass);
  void SendUnseen(std::uint32_t stack, std::string_view sentence);
  void SendPayload(std::uint64_t payload, const TensorView& tensor);
  void SendDeviceResults() { device_tickets_.SendResolved(*ring_); }
  void SetKernelOrigin(const tt_call& call);

  void SendMissing(std::string_view sentence);  // This one also works while the step is paused.

  // Works from the first Start on, because the runtime may deliver a step's chunks after the step
  // has ended.
  bool SendKernelChunk(const KernelChunk& chunk);

 private:
  enum class StepState : std::uint8_t { kUnopened, kRecording, kPaused };

  void ApplyGate();
  [[nodiscard]] bool HasFinished() const;
  [[nodiscard]] bool Accepts(const tt_call& call) const;
  std::uint8_t Wanted(const CallRecord& call);
  void Write(RecordKind kind, Bytes record, const ValueBuffer& values);
  void SendIdentity();
  void Flush(FlushReason reason);
  void WarnOnceIfNotRead();
  void PublishStart();
  void NoteStopIfLinkIsGone();

  std::unique_ptr<RingWriter> ring_;
  LinkProcess& link_;
  Definitions definitions_;
  GateFollower gates_;
  std::unique_ptr<CallFilter> filter_;
  DeviceTickets device_tickets_;
  KernelFiles kernel_files_;
  std::uint8_t wanted_sections_ = 0;

  IdentityRecord identity_ = FindLauncherRank();
  bool identity_sent_ = false;
  std::int64_t step_ = 0;
  StepState state_ = StepState::kUnopened;
  bool takes_kernel_chunks_ = false;
  bool has_warned_ = false;
  bool has_noted_stop_ = false;
};

}  // namespace tensortap
