// Sketches each token's row in the modules' inputs and outputs, and sends the entries of
// tokens.json. tensortap/_state/tokens.py says when a pass begins and ends.
//
// Call every method inside HookContext::Internally.
#pragma once

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "client/stats/row_sketch_format.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/token_layout.h"

namespace tensortap {

class TokenRows {
 public:
  struct Pass;

  // Follows one call of a module.
  struct Call {
    std::shared_ptr<Pass> pass;  // This is null if the call belongs to no pass.
    std::string_view module;
    std::int64_t input = -1;  // This is the site that has the input's rows, if any.
  };

  explicit TokenRows(HookContext& context) : context_(context) {}

  // Records this thread's module calls for a tensortap._state.tokens.Pass, or for none if `pass` is
  // None. Returns how many sites the previous pass has.
  std::int64_t SetPass(PyObject* pass);

  Call Begin(std::string_view module, const Arguments& arguments);
  void End(const Call& call, PyObject* result);
  [[nodiscard]] static bool WantsDescription(const Call& call);
  // Sends the module's stack, its weights and its epsilon. `parameters` may be null.
  void DescribeModule(const Call& call, PyObject* module, PyObject* parameters,
                      std::uint32_t stack);

  // Sketches the model's own result. Returns the shape and the strides of its rows, or None.
  PyRef AddResult(PyObject* tensor);
  // Sends an entry. `begun` is None, or the entry's first members as Pass.add_rows was given them.
  // A value in the dict `members` may be bytes.
  void Send(std::string_view kind, PyObject* begun, PyObject* members);

 private:
  struct Site {
    std::string_view module;
    std::string_view slot;
    std::int64_t input = -1;
  };

  std::shared_ptr<Pass> ThisThreadsPass() const;
  PyRef FirstFloats(PyObject* value);
  std::optional<RowsView> Add(Pass& pass, const Site& site, PyObject* tensor);
  PyRef SketchOnDevice(const Pass& pass, PyObject* tensor, const TensorFacts& facts, RowsView view);
  void Finish(std::string_view kind, const Description& entry, std::uint32_t stack = 0);

  HookContext& context_;
  std::unordered_map<const ThreadState*, std::shared_ptr<Pass>> passes_;
};

}  // namespace tensortap
