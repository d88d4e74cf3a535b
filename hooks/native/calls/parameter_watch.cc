#include "hooks/native/calls/parameter_watch.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "hooks/native/cpython/callback.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {

void ParameterWatch::Watch(std::uint32_t module, PyObject* parameters) {
  ForEachEntry(parameters, [&](PyObject* name, PyObject* tensor) {
    if (!context_.walker().IsTensor(tensor) || !autograd_.RequiresGradient(tensor)) return;
    // The module is looked up on each iteration, since adding a hook lets other threads run.
    Module& state = modules_[module];
    auto slot = std::ranges::find_if(state.slots, [&](const Slot& known) {
      return known.name.get() == name || PyUnicode_Compare(known.name, name) == 0;
    });
    if (slot == state.slots.end()) {
      if (state.announced) return;
      slot = state.slots.insert(slot, {.name = PyRef::Share(name), .tensor = {}});
    }
    if (slot->tensor.get() == tensor) return;
    const auto index = static_cast<std::uint32_t>(slot - state.slots.begin());
    slot->tensor = PyRef::Share(tensor);
    autograd_.WatchTensor(tensor, MakeHook(module, index, tensor));
  });
  Announce(module);
}

void ParameterWatch::Announce(std::uint32_t module) {
  const bool is_taped = context_.tape().IsTaping();
  const auto found = modules_.find(module);
  if (found == modules_.end()) return;
  found->second.announced = true;
  if (!is_taped && std::exchange(found->second.sent, true)) return;
  const Description names = context_.NewDescription(is_taped ? kIsTaped : 0);
  tt_begin_list(names.values.get());
  for (const Slot& slot : found->second.slots) {
    const std::string text = ToText(slot.name);
    tt_add_text(names.values.get(), text.data(), text.size());
  }
  tt_end(names.values.get());
  context_.SendParameterSlots(module, names);
}

void ParameterWatch::EndStep() {
  // The map is moved out first, since freeing a parameter may run Python.
  const auto modules = std::exchange(modules_, {});
}

PyRef ParameterWatch::MakeHook(std::uint32_t module, std::uint32_t slot, PyObject* tensor) {
  return MakeCallback(
      [&context = context_, step = context_.step_serial(), module, slot,
       describe = autograd_.GradientDescriberOf(tensor)](std::span<PyObject* const> gradient) {
        if (!context.IsRecording(step) || ThisThread().compiler_active || gradient.size() != 1)
          return;
        if (gradient.front() == Py_None) return;
        context.Internally([&] {
          const std::uint8_t wanted = context.WantsParameterGradient(module);
          if (wanted == 0) return;
          Description description = context.NewDescription(wanted);
          describe(description, gradient.front());
          context.SendParameterGradient(module, slot, description);
        });
      });
}

}  // namespace tensortap
