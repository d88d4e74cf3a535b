// Works out which memory each call wrote, and tells the MemoryMap.
//
// A call writes the results that have a storage of their own, and the arguments that its name says
// it writes or whose version it raised. Any other result is a view. This happens for every call,
// whether or not a filter keeps its record.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/calls/call_names.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/memory_map.h"
#include "hooks/native/values/value_walker.h"

namespace tensortap {

// tensortap._core.memory_rules.MemoryEffect has the same numbers, and explains them.
enum class MemoryEffect : std::uint8_t {
  kComputes = 0,
  kMoves = 1,
  kScatters = 2,
  kAllocates = 3,
  kRelabels = 4,
  kResizes = 5,
  kMayUpdate = 6,
  kWritesResults = 7,
  kEncloses = 8,
  kEnclosesCompiled = 9,
};

// Holds what is known of a call's tensors between its beginning and its end.
struct CallTensors {
  struct Argument {
    // These two are null in a call that encloses others, which may free its arguments.
    PyRef tensor;
    PyRef plain;
    TensorIdentity before;
    bool is_target = false;
    bool is_in_flight = false;
    std::size_t result = TT_UNKNOWN_RESULT;  // The call returned the argument at this place.
  };
  struct Result {
    PyRef tensor;
    PlacedTensor placed;
    std::size_t index;
  };

  [[nodiscard]] bool encloses() const { return effect >= MemoryEffect::kEncloses; }

  bool is_followed = false;
  MemoryEffect effect = MemoryEffect::kComputes;
  FlowTime begin = 0;
  std::vector<Argument> arguments;  // These are sorted by storage.
  std::vector<Result> results;
  TensorIdentity first_argument;
  bool copies_unwritten = false;
  bool copies_doubt = false;
  std::int64_t bytes_before = 0;  // A call that resizes its argument sets this.
};

// Call the methods inside HookContext::Internally.
class CallEffects {
 public:
  CallEffects(MemoryMap& memory, ValueWalker& walker, PyObject* callbacks);

  // Call this before the arguments are described.
  void Enter(const CallName& name, const Arguments& arguments, CallTensors& tensors);
  // Call this in place of Enter for an autograd node, with the gradients that enter it.
  void EnterNode(PyObject* incoming, CallTensors& tensors);
  // Call this if the call has returned, but goes on writing its arguments until Exit.
  void Defer(const tt_call& call, CallTensors& tensors);
  // Call Exit before the results are described, and Finish after. `result` is null if the call
  // raised, and `parameters` is null unless the call is a module's.
  void Exit(const tt_call& call, PyObject* result, PyObject* parameters, CallTensors& tensors);
  void Finish(const tt_call& call, CallTensors& tensors);

 private:
  // This has the fields of tensortap._core.memory_rules.MemoryRule.
  struct Rule {
    MemoryEffect effect = MemoryEffect::kComputes;
    std::uint64_t positions = 0;  // This has a bit for each positional argument that is a target.
    PyRef keywords;
    PyRef find_targets;
  };
  using Argument = CallTensors::Argument;

  const Rule& RuleFor(const CallName& name);
  void AddArguments(PyObject* value, bool is_target, CallTensors& tensors);
  bool AddFoundTargets(const Rule& rule, const Arguments& arguments, CallTensors& tensors);
  void NoteRead(const Argument& argument, CallTensors& tensors);
  void AddResults(PyObject* result, CallTensors& tensors);
  void WriteArguments(const tt_call& call, std::span<Argument> sharing, const CallTensors& tensors);
  void WriteArgument(const tt_call& call, const Argument& argument, const CallTensors& tensors);
  void WriteResult(const tt_call& call, const CallTensors::Result& result,
                   const CallTensors& tensors);
  void CheckEnclosedResult(const tt_call& call, const PlacedTensor& result,
                           const CallTensors& tensors);
  [[nodiscard]] PyRef PlainOf(PyObject* tensor) const;
  bool Place(PyObject* tensor, PyObject* plain, PlacedTensor& placed) const;

  MemoryMap& memory_;
  ValueWalker& walker_;
  PyRef memory_rule_for_;
  std::unordered_map<const CallName*, Rule> rules_;
  Rule module_rule_{.effect = MemoryEffect::kEncloses};
};

}  // namespace tensortap
