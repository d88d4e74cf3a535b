// Builds the record of a module's backward call from the gradients that pass existing graph nodes.
// In MindSpore, an API's backward record is built in the same way.
//
// The record's `input` is the gradient of each result. Its `output` is, for each argument, the sum
// of what the call's own nodes send along the edges that end at that argument.
//
// Ownership: hooks on the graph's nodes keep a ModuleBackward alive, so it must never refer to a
// node.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/origin.h"
#include "hooks/native/tensors/description.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

// An in-place write to a view cuts the view's node out of the graph. The gradient then passes only
// the node of the view's base, and this struct says which part of that gradient is the view's.
struct ViewOfBase {
  Geometry view;
  Geometry base;
};

// Does arithmetic on gradients by calling Python.
class GradientMath {
 public:
  explicit GradientMath(PyObject* callbacks);

  // Returns None if the two can't be added without communication between ranks.
  [[nodiscard]] PyRef Sum(PyObject* first, PyObject* second) const {
    return Call(add_, first, second);
  }
  [[nodiscard]] PyRef PartFor(const ViewOfBase& geometry, PyObject* base_gradient) const;

 private:
  PyRef add_;
  PyRef gradient_of_view_;
};

class ModuleBackward {
 public:
  // An inlet is a node at which a result's gradient arrives.
  struct Inlet {
    std::size_t result;
    std::optional<ViewOfBase> via_base;
    std::vector<std::size_t> same_arguments;  // The call returned these arguments unchanged.
  };
  // An outlet is an edge along which a contribution to an argument's gradient leaves.
  struct Outlet {
    std::size_t argument;
    std::optional<ViewOfBase> via_base;
    std::uint64_t fed_by = 0;  // This has the InletBit of each inlet that leads to the outlet.
    bool passed = false;
  };
  struct Plan {
    std::size_t result_count = 0;
    std::size_t argument_count = 0;
    std::vector<Inlet> inlets;
    std::vector<Outlet> outlets;
    // msprobe lists only the gradients that arrived, in reverse order, for a MindSpore Primitive.
    bool lists_last_first = false;
  };

  // Inlets past the 64th share a bit, which can only delay the record.
  static std::uint64_t InletBit(std::size_t inlet) {
    return std::uint64_t{1} << (inlet < 63 ? inlet : 63);
  }

  ModuleBackward(HookContext& context, const GradientMath& math, const tt_call& forward, Plan plan);

  // Returns whether the current pass still lacks this inlet's gradient.
  [[nodiscard]] bool Needs(std::size_t inlet) const;
  // Returns whether a gradient has left by every outlet that the gradients received so far lead to.
  [[nodiscard]] bool drained() const;
  [[nodiscard]] bool open() const { return open_; }

  // Call these inside HookContext::Internally. A gradient may be None. Opening a closed call again
  // replaces its record.
  void Open();
  void Receive(std::size_t inlet, PyObject* gradient, Origin& senders);
  // `sender` has no name if it is unknown. Returns this call as a sender of the gradient.
  tt_producer Send(std::size_t outlet, PyObject* gradient, const tt_producer& sender);
  void Close();
  // Discards the state of the last backward pass.
  void Reset();

 private:
  struct Slot {
    Description description;  // This has no values until a gradient has been read.
    PyRef sum;
    bool final = false;
    bool has_gradient = false;
    std::vector<tt_producer> senders;  // These sent the terms of `sum`.
    bool are_senders_exact = true;
  };

  // Returns the place of an argument's gradient among the tensors of the record's output.
  [[nodiscard]] std::size_t PlaceOf(std::size_t argument) const;
  void DescribeSum(Slot& slot);
  void Describe(Slot& slot, PyObject* gradient, const Origin& senders);
  void AddSlots(tt_section section, const std::vector<Slot>& slots);

  HookContext& context_;
  const GradientMath& math_;
  tt_call call_;
  Plan plan_;

  // The remaining fields describe the current pass.
  Description record_;
  std::vector<Slot> results_;
  std::vector<Slot> arguments_;
  std::uint64_t fed_inlets_ = 0;
  bool open_ = false;
};

}  // namespace tensortap
