// Follows CUDA graphs from capture to replay. A capture that is recorded takes our kernel's
// launches in with the user's, and its calls go on a tape.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_CUDA_GRAPHS_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_CUDA_GRAPHS_H_

#include <Python.h>

#include <memory>
#include <unordered_map>

#include "hooks/native/calls/call_tape.h"
#include "hooks/native/calls/reporter.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/patch.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/devices/device_batch.h"

namespace tensortap {

class CudaGraphs {
 public:
  CudaGraphs(Reporter& reporter, StackTable& stacks) : reporter_(reporter), stacks_(stacks) {}

  // For methods of the graph. The first two must see every call, or a tape could outlive its graph.
  PyObject* HandleBegin(const Invocation& invocation);
  PyObject* HandleEnd(const Invocation& invocation);
  PyObject* HandleReplay(const Invocation& invocation);

  // Call it as recording stops. A capture that is under way will give no records.
  void StopTaping();
  // Lets go of what was kept for graphs that are gone.
  void ForgetDead();

 private:
  struct Graph {
    Graph() = default;
    Graph(const Graph&) = delete;
    Graph& operator=(const Graph&) = delete;
    ~Graph();

    PyRef weak_reference;
    int level = 0;
    bool is_whole = false;  // If not, it is kept for the memory that its launches use.
    CallTape tape;
    GraphReadings readings;
  };

  // Null if the capture that is about to begin can't be taped.
  std::shared_ptr<Graph> Prepare(PyObject* graph);
  [[nodiscard]] bool ConfigAllowsTapes() const;
  // A copy, since another thread may capture the graph anew. Null if it has no launch of ours.
  [[nodiscard]] std::shared_ptr<Graph> Find(PyObject* graph) const;
  // Null if it was recorded.
  const char* Replay(PyObject* graph);

  Reporter& reporter_;
  StackTable& stacks_;
  std::shared_ptr<Graph> taping_;
  std::unordered_map<PyObject*, std::shared_ptr<Graph>> graphs_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_CUDA_GRAPHS_H_
