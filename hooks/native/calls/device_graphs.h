// Follows a device's graphs from capture to replay. A capture that is recorded includes our
// measurements beside the user's kernels, and the records of its calls go on a tape.
#pragma once

#include <Python.h>

#include <memory>
#include <unordered_map>

#include "hooks/native/calls/call_tape.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/devices/device_batch.h"

namespace tensortap {

class DeviceGraphs {
 public:
  DeviceGraphs(HookContext& context, StackTable& stacks) : context_(context), stacks_(stacks) {}

  // These handle the graph's methods. HandleBegin and HandleEnd must see every call, or a tape
  // could outlive its graph. If `make_capture` is None, our CUDA kernel measures the tensors.
  // Otherwise it returns the tensortap._core.native_callbacks.OperatorCapture that does.
  PyObject* HandleBegin(const Invocation& invocation, PyObject* make_capture);
  PyObject* HandleEnd(const Invocation& invocation);
  PyObject* HandleReplay(const Invocation& invocation);

  // Call this when recording stops. A capture that is in progress will yield no records.
  void StopTaping();
  // Frees what was kept for graphs that no longer exist.
  void ForgetDead();

 private:
  struct Graph {
    Graph() = default;
    Graph(const Graph&) = delete;
    Graph& operator=(const Graph&) = delete;
    ~Graph();

    PyRef weak_reference;
    int level = 0;
    // A partly taped graph is kept only for the memory that its launches use.
    bool is_whole = false;
    CallTape tape;
    GraphLaunches launches;
  };

  // Returns null if the capture that is about to begin can't be taped.
  std::shared_ptr<Graph> Prepare(PyObject* graph, PyObject* make_capture);
  [[nodiscard]] bool ConfigAllowsTapes() const;
  // Returns null if the graph has no launch of ours. The result is shared, since another thread may
  // capture the graph again.
  [[nodiscard]] std::shared_ptr<Graph> Find(PyObject* graph) const;
  // Records a replay and returns null, or returns a sentence that says why it can't be recorded.
  const char* Replay(PyObject* graph);
  const char* ReplayKernel(const Graph& graph);

  HookContext& context_;
  StackTable& stacks_;
  std::shared_ptr<Graph> taping_;
  std::unordered_map<PyObject*, std::shared_ptr<Graph>> graphs_;
};

}  // namespace tensortap
