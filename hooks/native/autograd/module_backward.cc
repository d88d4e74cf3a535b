#include "hooks/native/autograd/module_backward.h"

#include <algorithm>
#include <utility>

namespace tensortap {

GradientMath::GradientMath(PyObject* callbacks)
    : add_(Attribute(callbacks, "add_gradients")),
      gradient_of_view_(Attribute(callbacks, "gradient_of_view")) {}

PyRef GradientMath::PartFor(const ViewOfBase& geometry, PyObject* base_gradient) const {
  return Call(gradient_of_view_, base_gradient, TupleOf(geometry.base.strides),
              TupleOf(geometry.view.shape), TupleOf(geometry.view.strides),
              FromInteger(geometry.view.offset - geometry.base.offset));
}

ModuleBackward::ModuleBackward(HookContext& context, const GradientMath& math,
                               const tt_call& forward, Plan plan)
    : context_(context), math_(math), call_(BackwardCallOf(forward)), plan_(std::move(plan)) {}

bool ModuleBackward::Needs(std::size_t inlet) const {
  return results_.empty() || !results_[plan_.inlets[inlet].result].final;
}

bool ModuleBackward::drained() const {
  return std::ranges::all_of(plan_.outlets, [&](const Outlet& outlet) {
    return outlet.passed || (outlet.fed_by & fed_inlets_) == 0;
  });
}

void ModuleBackward::Open() {
  open_ = true;
  context_.BeginCall(call_);
  if (record_.values == nullptr) record_ = context_.NewDescription(call_.wanted);
  context_.SendEnter(call_, record_);  // The record has no values yet.
  results_.resize(plan_.result_count);
  arguments_.resize(plan_.argument_count);
}

void ModuleBackward::Receive(std::size_t inlet, PyObject* gradient) {
  const Inlet& where = plan_.inlets[inlet];
  fed_inlets_ |= InletBit(inlet);
  results_[where.result].final = true;
  if (gradient == Py_None || call_.wanted == 0) return;

  const PyRef own =
      where.via_base ? math_.PartFor(*where.via_base, gradient) : PyRef::Share(gradient);
  if ((call_.wanted & TT_WANTS_SECTION(TT_SECTION_INPUT)) != 0)
    Describe(results_[where.result], own);
  if ((call_.wanted & TT_WANTS_SECTION(TT_SECTION_OUTPUT)) == 0) return;
  // If the call returned an argument unchanged, no edge separates this module's contribution from
  // the rest, so the whole gradient is recorded.
  for (const std::size_t argument : where.same_arguments) {
    arguments_[argument].final = true;
    arguments_[argument].sum = {};
    Describe(arguments_[argument], own);
  }
}

void ModuleBackward::Send(std::size_t outlet, PyObject* gradient) {
  Outlet& where = plan_.outlets[outlet];
  where.passed = true;
  Slot& slot = arguments_[where.argument];
  if (slot.final || (call_.wanted & TT_WANTS_SECTION(TT_SECTION_OUTPUT)) == 0) return;

  if (gradient != Py_None) {
    const PyRef share =
        where.via_base ? math_.PartFor(*where.via_base, gradient) : PyRef::Share(gradient);
    slot.sum = slot.sum == nullptr ? share : math_.Sum(slot.sum, share);
  }
  slot.final = std::ranges::all_of(plan_.outlets, [&](const Outlet& other) {
    return other.passed || other.argument != where.argument;
  });
  if (slot.final && slot.sum != nullptr) Describe(slot, std::exchange(slot.sum, {}));
}

void ModuleBackward::Close() {
  open_ = false;
  for (Slot& slot : arguments_) {
    if (slot.sum != nullptr) Describe(slot, slot.sum);
  }
  context_.EndCall(call_);
  AddSlots(TT_SECTION_INPUT, results_);
  AddSlots(TT_SECTION_OUTPUT, arguments_);
  const tt_call call = call_;
  call_.flags = TT_CALL_IS_REPEAT;
  context_.SendExit(call, record_);
}

void ModuleBackward::Reset() {
  record_ = {};
  results_.clear();
  arguments_.clear();
  fed_inlets_ = 0;
  for (Outlet& outlet : plan_.outlets) outlet.passed = false;
}

void ModuleBackward::Describe(Slot& slot, PyObject* gradient) {
  slot.description = context_.NewPartOf(record_);
  context_.walker().Add(slot.description, gradient);
  context_.Suspend(slot.description);
}

void ModuleBackward::AddSlots(tt_section section, const std::vector<Slot>& slots) {
  if (!HookContext::BeginSection(record_, call_, section)) return;
  tt_values* const out = record_.values.get();
  tt_begin_list(out);
  for (std::size_t index = 0; index < slots.size(); ++index) {
    const Slot& slot = slots[plan_.lists_last_first ? slots.size() - 1 - index : index];
    if (slot.description.values != nullptr) {
      tt_add_values(out, slot.description.values.get());
    } else if (!plan_.lists_last_first) {
      tt_add_null(out);
    }
  }
  tt_end(out);
}

}  // namespace tensortap
