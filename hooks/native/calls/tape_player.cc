#include "hooks/native/calls/tape_player.h"

#include <cstdint>
#include <utility>

#include "hooks/native/calls/forward_call.h"

namespace tensortap {
namespace {

class Player {
 public:
  Player(HookContext& context, const FindResult& find_result)
      : context_(context), find_result_(find_result) {}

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
          "A device graph's backward calls are not recorded unless its forward calls were recorded "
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
      context_.NoteUnseen("Tensors inside a device graph are measured, but not saved.");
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
    find_result_(id_on_tape, entry);
    context_.device_batch().Keep(std::move(entry));
  }

  HookContext& context_;
  const FindResult& find_result_;
};

}  // namespace

void PlayTape(HookContext& context, const CallTape& tape, const FindResult& find_result) {
  Player player(context, find_result);
  for (const TapeEvent& event : tape) player.Play(event);
}

}  // namespace tensortap
