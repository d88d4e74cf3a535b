// Records the gradients of modules' own parameters, for one step.
#pragma once

#include <Python.h>

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class ParameterWatch {
 public:
  ParameterWatch(HookContext& context, Autograd& autograd)
      : context_(context), autograd_(autograd) {}

  // Hooks the tensors in `parameters` that aren't hooked yet. Sharding and functional calls swap a
  // module's parameters, so call this for every module call, inside HookContext::Internally.
  void Watch(std::uint32_t module, PyObject* parameters);

  // Releases the parameters.
  void EndStep();

 private:
  struct Slot {
    PyRef name;
    PyRef tensor;
  };
  struct Module {
    std::vector<Slot> slots;
    bool announced = false;  // The slots were sent or taped, so no more can be added.
    bool sent = false;
  };

  // Sends the names of the module's parameters, which reserves their record's place in the step.
  void Announce(std::uint32_t module);
  PyRef MakeHook(std::uint32_t module, std::uint32_t slot, PyObject* tensor);

  HookContext& context_;
  Autograd& autograd_;
  std::unordered_map<std::uint32_t, Module> modules_;
};

}  // namespace tensortap
