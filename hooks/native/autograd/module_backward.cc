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

void ModuleBackward::Receive(std::size_t inlet, PyObject* gradient, Origin& senders) {
  const Inlet& where = plan_.inlets[inlet];
  fed_inlets_ |= InletBit(inlet);
  results_[where.result].final = true;
  if (gradient == Py_None || call_.wanted == 0) return;

  const PyRef own =
      where.via_base ? math_.PartFor(*where.via_base, gradient) : PyRef::Share(gradient);
  senders.is_exact &= !where.via_base;
  if ((call_.wanted & TT_WANTS_SECTION(TT_SECTION_INPUT)) != 0)
    Describe(results_[where.result], own, senders);
  if ((call_.wanted & TT_WANTS_SECTION(TT_SECTION_OUTPUT)) == 0) return;
  // If the call returned an argument unchanged, no edge separates this module's contribution from
  // the rest, so the whole gradient is recorded.
  for (const std::size_t argument : where.same_arguments) {
    arguments_[argument].final = true;
    arguments_[argument].sum = {};
    arguments_[argument].has_gradient = true;
    Describe(arguments_[argument], own, senders);
  }
}

tt_producer ModuleBackward::Send(std::size_t outlet, PyObject* gradient,
                                 const tt_producer& sender) {
  Outlet& where = plan_.outlets[outlet];
  where.passed = true;
  Slot& slot = arguments_[where.argument];
  slot.has_gradient |= gradient != Py_None;
  const tt_producer own =
      ResultOf(call_, slot.final || where.via_base ? TT_UNKNOWN_RESULT : PlaceOf(where.argument));
  if (slot.final || (call_.wanted & TT_WANTS_SECTION(TT_SECTION_OUTPUT)) == 0) return own;

  if (gradient != Py_None) {
    const bool is_listed = sender.name != 0 && !AreSameCall(sender, own);
    if (is_listed) slot.senders.push_back(sender);
    slot.are_senders_exact &= is_listed && !where.via_base && sender.result != TT_UNKNOWN_RESULT;
    const PyRef share =
        where.via_base ? math_.PartFor(*where.via_base, gradient) : PyRef::Share(gradient);
    slot.sum = slot.sum == nullptr ? share : math_.Sum(slot.sum, share);
  }
  slot.final = std::ranges::all_of(plan_.outlets, [&](const Outlet& other) {
    return other.passed || other.argument != where.argument;
  });
  if (slot.final && slot.sum != nullptr) DescribeSum(slot);
  return own;
}

void ModuleBackward::Close() {
  open_ = false;
  for (Slot& slot : arguments_) {
    if (slot.sum != nullptr) DescribeSum(slot);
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

// An argument that gets no gradient has no tensor in the record, so those before it must be
// settled.
std::size_t ModuleBackward::PlaceOf(std::size_t argument) const {
  const auto comes_before = [&](std::size_t other) {
    return plan_.lists_last_first ? other > argument : other < argument;
  };
  const auto is_unsettled = [&](std::size_t other) {
    return comes_before(other) && !arguments_[other].has_gradient;
  };
  for (const Outlet& outlet : plan_.outlets) {
    if (!outlet.passed && is_unsettled(outlet.argument)) return TT_UNKNOWN_RESULT;
  }
  for (const Inlet& inlet : plan_.inlets) {
    if (std::ranges::any_of(inlet.same_arguments, is_unsettled)) return TT_UNKNOWN_RESULT;
  }
  std::size_t place = 0;
  for (std::size_t other = 0; other < arguments_.size(); ++other) {
    if (comes_before(other) && arguments_[other].has_gradient) ++place;
  }
  return place;
}

void ModuleBackward::DescribeSum(Slot& slot) {
  Origin senders;
  for (const tt_producer& sender : slot.senders) senders.Add(sender);
  senders.is_exact = slot.are_senders_exact && senders.producers().size() == slot.senders.size();
  // If the call is opened again in this pass, an unfinished sum gets further terms.
  Describe(slot, slot.final ? std::exchange(slot.sum, {}) : slot.sum, senders);
}

void ModuleBackward::Describe(Slot& slot, PyObject* gradient, const Origin& senders) {
  slot.description = context_.NewPartOf(record_);
  slot.description.senders = &senders;
  context_.walker().Add(slot.description, gradient);
  slot.description.senders = nullptr;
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
