#include "hooks/native/calls/tape_player.h"

#include <cstdint>
#include <utility>

#include "hooks/native/calls/forward_call.h"

namespace tensortap {
namespace {

class Player {
 public:
  Player(HookContext& context, const GraphLaunches& launches, std::span<const cuda::Result> results)
      : context_(context), launches_(launches), results_(results) {}

  void Play(const TapeEvent& event) {
    switch (event.kind) {
      case TapeEvent::Kind::kEnter:
      case TapeEvent::Kind::kExit:
        return PlayCall(event);
      case TapeEvent::Kind::kParameterSlots:
        return context_.SendParameterSlots(event.call.name, ValuesOf(event, kIsTaped - 1));
      case TapeEvent::Kind::kParameterGradient:
        if (const std::uint8_t wanted = context_.WantsParameterGradient(event.call.name)) {
          Description values = ValuesOf(event, wanted);
          context_.SendParameterGradient(event.call.name, event.call.index, values);
        }
        return;
      case TapeEvent::Kind::kUnseen:
        return context_.NoteUnseen(event.sentence, event.call.stack);
    }
  }

 private:
  void PlayCall(const TapeEvent& event) {
    if (event.taped == nullptr) return;
    TapedCall& taped = *event.taped;
    const bool enters = event.kind == TapeEvent::Kind::kEnter;
    if (enters && !event.call.is_backward) Renumber(taped, event.call);
    if (taped.step_serial != context_.step_serial()) {
      context_.NoteUnseen(
          "A CUDA graph's backward calls are not recorded unless its forward calls were recorded "
          "in the same step.");
      return;
    }
    if (taped.is_running) return;
    tt_call& call = event.call.is_backward ? taped.backward : taped.forward;
    if (enters && event.call.is_backward) {
      call = BackwardCallOf(taped.forward);
      if (std::exchange(taped.has_gone_backward, true)) call.flags = TT_CALL_IS_REPEAT;
    }
    enters ? context_.BeginCall(call) : context_.EndCall(call);
    Description values = ValuesOf(event, call.wanted);
    enters ? context_.SendEnter(call, values) : context_.SendExit(call, values);
  }

  void Renumber(TapedCall& taped, const tt_call& captured) {
    tt_call& call = taped.forward = captured;
    taped.step_serial = context_.step_serial();
    taped.has_gone_backward = false;
    // make_graphed_callables captures a module's call, and then replays it from inside the module.
    const Nesting& nesting = ThisThread().nesting;
    taped.is_running = taped.parent == nullptr && nesting.step_serial == taped.step_serial &&
                       nesting.name == call.name;
    call.index = taped.is_running ? nesting.index : taped.name->NextIndex(taped.step_serial);
    if (taped.parent != nullptr && taped.parent->step_serial == taped.step_serial) {
      call.parent_index = taped.parent->forward.index;
    } else {
      SetParent(context_, taped.region, call);
    }
  }

  Description ValuesOf(const TapeEvent& event, std::uint8_t wanted) {
    Description description = context_.NewDescription(0);
    if (wanted == 0 || event.values == nullptr) return description;
    if ((wanted & TT_WANTS_PAYLOADS) != 0) {
      context_.NoteUnseen("Tensors inside a CUDA graph are measured, but not saved.");
    }
    const auto renewed = [](void* player, std::uint64_t old_id, std::uint64_t new_id) {
      static_cast<Player*>(player)->Await(old_id, new_id);
    };
    tt_add_values_anew(description.values.get(), event.values.get(), renewed, this);
    return description;
  }

  void Await(std::uint64_t id_on_tape, std::uint64_t id) {
    DeviceBatch::Entry entry;
    entry.id = id;
    if (const auto job = launches_.job_by_id.find(id_on_tape); job != launches_.job_by_id.end()) {
      entry.result = results_[job->second];
    }
    context_.device_batch().Keep(std::move(entry));
  }

  HookContext& context_;
  const GraphLaunches& launches_;
  std::span<const cuda::Result> results_;
};

}  // namespace

void PlayTape(HookContext& context, const CallTape& tape, const GraphLaunches& launches,
              std::span<const cuda::Result> results) {
  Player player(context, launches, results);
  for (const TapeEvent& event : tape) player.Play(event);
}

}  // namespace tensortap
