#include "client/session.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <span>
#include <utility>
#include <vector>

#include "client/standard_error.h"
#include "client/stats/row_major.h"
#include "proto/abi/last_start.h"

namespace tensortap {
namespace {

// A chunk is small enough to stay in the cache between being gathered and being copied to the ring.
constexpr std::size_t kPayloadChunkBytes = std::size_t{256} << 10;

// Only a controller that died between arming and committing makes a trainer wait this long.
constexpr std::chrono::seconds kSwitchTimeout(2);

constexpr std::string_view kTooLarge =
    "A call's values took more than 32 MiB to describe, and were left out.";

CallRecord RecordOf(const tt_call& call) {
  return {.call = {.name = call.name, .index = call.index},
          .parent = {.name = call.parent_name, .index = call.parent_index},
          .stack = call.stack,
          .direction = call.is_backward ? Direction::kBackward : Direction::kForward,
          .flags = call.flags,
          .reserved = 0};
}

}  // namespace

Session::Session(std::unique_ptr<RingWriter> ring, LinkProcess& link)
    : ring_(std::move(ring)),
      link_(link),
      definitions_(*ring_),
      gates_(ring_->header(), kSwitchTimeout) {
  ApplyGate();
}

void Session::ApplyGate() {
  filter_ = std::make_unique<CallFilter>(gates_.gate(), definitions_.names());
  wanted_sections_ = 0;
  for (int section = 0; section <= TT_SECTION_PARAMETERS; ++section) {
    if (filter_->WantsSection(static_cast<Section>(section))) {
      wanted_sections_ |= TT_WANTS_SECTION(section);
    }
  }
}

void Session::SetRank(IdentityRecord identity) {
  // An open step keeps its folder.
  if (state_ != StepState::kUnopened) return;
  if (identity.rank != identity_.rank || identity.world_size != identity_.world_size) {
    identity_ = identity;
    identity_sent_ = false;
  }
}

void Session::EndStep(FlushReason reason) {
  if (state_ != StepState::kUnopened) Flush(reason);
  state_ = StepState::kUnopened;
}

void Session::SetStep(std::int64_t step) {
  EndStep(FlushReason::kEndStep);
  WarnOnceIfNotRead();
  step_ = step;
  if (gates_.EnterStep(step)) ApplyGate();
}

bool Session::StepIsSelected() const {
  return gates_.gate().Selects(step_, identity_.rank) && !HasFinished() && !ring_->abandoned();
}

std::int64_t Session::NextSelectedStep(std::int64_t from) const {
  if (HasFinished() || ring_->abandoned()) return -1;
  const std::int64_t step = gates_.gate().steps.NextMember(std::max<std::int64_t>(from, 0));
  return gates_.gate().Selects(step, identity_.rank) ? step : -1;
}

std::int64_t Session::NextSkippedStep(std::int64_t from) const {
  return gates_.gate().steps.NextGap(std::max<std::int64_t>(from, 0));
}

bool Session::HasFinished() const {
  return ring_->header().finished_generation.load(std::memory_order_relaxed) == gates_.generation();
}

bool Session::Start() {
  SendIdentity();
  if (state_ == StepState::kRecording) return true;
  PublishStart();
  if (!StepIsSelected()) return false;
  if (state_ == StepState::kUnopened) filter_->BeginStep();
  state_ = StepState::kRecording;
  takes_kernel_chunks_ = gates_.gate().level == Level::kKernels;
  const StartRecord start{.step = step_, .generation = gates_.generation(), .reserved = 0};
  ring_->WriteEssential(RecordKind::kStart, BytesOf(start));
  ring_->Wake();
  return true;
}

void Session::Stop() {
  if (state_ != StepState::kRecording) return;
  state_ = StepState::kPaused;
  Flush(FlushReason::kPause);
}

void Session::Exit() { Flush(FlushReason::kExit); }

void Session::BeginCall(tt_call& call) {
  const CallRecord record = RecordOf(call);
  const Verdict verdict = Accepts(call) ? filter_->Enter(record) : Verdict::kDrop;
  call.verdict = static_cast<std::uint8_t>(verdict);
  call.wanted = verdict == Verdict::kDrop ? 0 : Wanted(record);
}

void Session::EndCall(tt_call& call) {
  if (!Accepts(call) || !filter_->Exit(RecordOf(call), static_cast<Verdict>(call.verdict))) {
    call.wanted = 0;
  }
}

std::uint8_t Session::WantsParameterGradient(std::uint32_t module) {
  if (state_ != StepState::kRecording || !definitions_.names().Has(module) ||
      gates_.gate().level == Level::kKernels || !filter_->KeepsParameterGradient(module)) {
    return 0;
  }
  return TT_WANTS_SECTION(TT_SECTION_PARAMETERS) |
         (filter_->SavesParameterGradient(module) ? TT_WANTS_PAYLOADS : 0);
}

void Session::SendCall(RecordKind kind, const tt_call& call, const ValueBuffer* values) {
  if (!Accepts(call)) return;
  const CallRecord record = RecordOf(call);
  if (values != nullptr && !values->overflowed()) {
    Write(kind, BytesOf(record), *values);
    return;
  }
  ring_->Write(kind, BytesOf(record));
  if (values != nullptr) SendUnseen(call.stack, kTooLarge);
}

void Session::SendValue(RecordKind kind, std::uint32_t name, Bytes record,
                        const ValueBuffer& value) {
  if (definitions_.names().Has(name)) SendRecord(kind, record, value);
}

void Session::SendRecord(RecordKind kind, Bytes record, const ValueBuffer& value) {
  if (state_ != StepState::kRecording) return;
  if (value.overflowed()) {
    SendUnseen(0, kTooLarge);
  } else {
    Write(kind, record, value);
  }
}

// Many scripts call stop() before the optimizer's step, so a paused step takes the state too.
void Session::SendState(StateRecord record, const ValueBuffer& value) {
  if (state_ == StepState::kUnopened || !definitions_.names().Has(record.name)) return;
  if (value.overflowed()) {
    SendMissing(kTooLarge);
  } else {
    Write(RecordKind::kState, BytesOf(record), value);
  }
}

void Session::SetPass(PassRecord pass) {
  if (state_ != StepState::kUnopened) ring_->Write(RecordKind::kPass, BytesOf(pass));
}

void Session::SendUnseen(std::uint32_t stack, std::string_view sentence) {
  if (state_ != StepState::kRecording) return;
  ring_->Write(RecordKind::kUnseen, BytesOf(UnseenRecord{.stack = stack}),
               std::as_bytes(std::span(sentence.substr(0, kMaxNameBytes))));
}

void Session::SendCutShort(std::string_view sentence) {
  // A paused step is complete, so it can't be cut short. Between steps, a flight recorder still
  // needs the record.
  if (state_ != StepState::kRecording && state_ != StepState::kUnopened) return;
  ring_->WriteEssential(RecordKind::kCutShort,
                        std::as_bytes(std::span(sentence.substr(0, kMaxNameBytes))));
}

void Session::SendMissing(std::string_view sentence) {
  if (state_ == StepState::kUnopened) return;
  ring_->WriteEssential(RecordKind::kMissing,
                        std::as_bytes(std::span(sentence.substr(0, kMaxNameBytes))));
}

void Session::SendPayload(std::uint64_t payload, const TensorView& tensor) {
  if (state_ != StepState::kRecording) return;
  const PayloadBeginRecord begin{.payload = payload,
                                 .element_type = tensor.type,
                                 .rank = static_cast<std::uint8_t>(tensor.rank),
                                 .reserved = {}};
  bool sent = ring_->Write(RecordKind::kPayloadBegin, BytesOf(begin),
                           std::as_bytes(std::span(tensor.shape, tensor.rank)));

  const std::size_t size = ElementSize(tensor.type);
  const auto total = static_cast<std::size_t>(tensor.ElementCount());
  const std::size_t per_chunk = std::min(kPayloadChunkBytes, ring_->max_fragment_body() / 2) / size;
  const bool in_order = IsRowMajor(tensor);
  std::vector<std::byte> gathered(in_order ? 0 : std::min(per_chunk, total) * size);
  for (std::size_t first = 0; sent && first < total; first += per_chunk) {
    const std::size_t count = std::min(per_chunk, total - first);
    const std::byte* bytes = gathered.data();
    if (in_order) {
      bytes = static_cast<const std::byte*>(tensor.data) + (first * size);
    } else {
      CopyRowMajor(tensor, static_cast<std::int64_t>(first), static_cast<std::int64_t>(count),
                   gathered.data());
    }
    const PayloadChunkRecord chunk{.payload = payload, .offset = first * size};
    sent = ring_->Write(RecordKind::kPayloadChunk, BytesOf(chunk), Bytes(bytes, count * size));
  }
}

void Session::SetKernelOrigin(const tt_call& call) {
  if (state_ != StepState::kRecording || (call.name != 0 && !Accepts(call))) return;
  const CallRecord record = RecordOf(call);
  const KernelOriginRecord origin{
      .call = record.call, .stack = record.stack, .direction = record.direction, .reserved = {}};
  ring_->WriteEssential(RecordKind::kKernelOrigin, BytesOf(origin));
}

bool Session::SendKernelChunk(const KernelChunk& chunk) {
  if (!takes_kernel_chunks_) return false;
  const bool sent = kernel_files_.Send(chunk, *ring_);
  if (!sent) WarnOnceIfNotRead();
  // The daemon polls only while a step is being recorded.
  if (state_ != StepState::kRecording) ring_->Wake();
  return sent;
}

bool Session::Accepts(const tt_call& call) const {
  return state_ == StepState::kRecording && definitions_.names().Has(call.name);
}

std::uint8_t Session::Wanted(const CallRecord& call) {
  if (!filter_->WantsRecord(call.direction) || HasFinished()) return 0;
  if (const Gate& gate = gates_.gate(); gate.level == Level::kKernels) {
    return gate.dumps_one_api() ? TT_WANTS_KERNELS : 0;
  }
  return wanted_sections_ | (filter_->SavesTensors(call) ? TT_WANTS_PAYLOADS : 0);
}

void Session::Write(RecordKind kind, Bytes record, const ValueBuffer& values) {
  const bool sent = values.ticket_places().empty()
                        ? ring_->Write(kind, record, values.bytes())
                        : ring_->Write(kind, record, device_tickets_.Issue(values));
  if (!sent) WarnOnceIfNotRead();
}

void Session::SendIdentity() {
  if (std::exchange(identity_sent_, true)) return;
  ring_->WriteEssential(RecordKind::kIdentity, BytesOf(identity_));
  ring_->Wake();
}

void Session::Flush(FlushReason reason) {
  device_tickets_.SendAll(*ring_);
  const bool was_answered = ring_->Flush(reason);
  LastStartOf(ring_->header()).NoteFlush(was_answered);
  if (was_answered) return;
  WarnOnceIfNotRead();
  NoteStopIfLinkIsGone();
}

// A start is published even if no daemon is left to record the step, since the dump must then say
// so.
void Session::PublishStart() {
  const Gate& gate = gates_.gate();
  if (!WritesDump(gate.task) || !gate.Selects(step_, identity_.rank) || HasFinished()) return;
  LastStart& start = LastStartOf(ring_->header());
  start.Begin(ring_->header(), step_, identity_.rank, gates_.generation());
  if (!ring_->abandoned() && !ring_->stalled()) return;
  start.is_unheard.store(true);
  NoteStopIfLinkIsGone();
}

void Session::NoteStopIfLinkIsGone() {
  const LastStart& start = LastStartOf(ring_->header());
  if (has_noted_stop_ || !start.IsUnread(ring_->header()) || !link_.HasEnded()) return;
  has_noted_stop_ = true;
  link_.RunAgain({kNoteStopFlag, start.FindDumpPath(), std::to_string(getpid()),
                  std::to_string(start.rank.load()), std::to_string(start.step.load())});
}

void Session::WarnOnceIfNotRead() {
  if (has_warned_) return;
  const ConsumerState consumer = ring_->header().consumer_state.load();
  const bool is_given_up = consumer == ConsumerState::kGone;
  if (!is_given_up && !ring_->stalled()) return;
  // A link that is alive tells the user itself when the daemon has died or has given up.
  if (link_.HasEnded()) {
    has_warned_ = true;
    dprintf(StandardErrorFd(),
            "tensortap: the link to the daemon has died, so process %d goes on, but nothing more "
            "is recorded. If the daemon died too, run `tensortap recover` on the dump.\n",
            getpid());
  } else if (consumer == ConsumerState::kAttached) {
    has_warned_ = true;
    dprintf(StandardErrorFd(),
            "tensortap: the daemon is not responding, so training goes on without waiting for it. "
            "Files will be late, and records that don't fit in the ring are dropped and counted. "
            "See `tensortap status`.\n");
  }
}

}  // namespace tensortap
