// Tracks the tensors whose statistics a device is computing. Our CUDA kernel's results are sent as
// they arrive, and the framework's results are read back together.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/cuda/launch.h"
#include "client/cuda/reducer.h"
#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/devices/cuda_kernel.h"
#include "hooks/native/devices/framework_reduction.h"
#include "hooks/native/tensors/framework.h"
#include "hooks/native/tensors/tensor_saver.h"

namespace tensortap {

// Holds the measurements that one device graph has captured.
struct GraphLaunches {
  // This is a tensortap._core.native_callbacks.OperatorCapture if the framework's operators measure
  // the tensors, and null if our CUDA kernel does.
  PyRef operators;
  int device = 0;
  CudaKernel::Queue queue;  // The capture began on this queue.
  cuda::GraphSums sums;
  PyRef memory;  // This is a tensortap._core.native_callbacks.GraphMemory.
  // The keys are the ids that tt_add_device_tensor returned.
  std::unordered_map<std::uint64_t, std::size_t> job_by_id;
  std::unordered_map<std::uint64_t, PyRef> reduction_by_id;
};

class DeviceBatch {
 public:
  struct Entry {
    std::uint64_t id = 0;  // tt_add_device_tensor returned this id.
    PyRef reduction;       // This is set if the framework computes the statistics.
    cuda::Result result;   // This is set if our kernel computes them.
    PyRef copy;            // This is set if a checksum or `payload` needs the elements.
    std::uint64_t payload = 0;
    std::shared_ptr<DeferredSaves> deferred;
    std::size_t held_bytes = 0;
    bool is_weight = false;
  };

  struct Request {
    Entry entry;
    bool is_captured = false;  // The entry's reduction has gone into a graph.
    // The remaining fields are set only if our kernel measures the tensor.
    CudaKernel::Queue queue;
    cuda::Job job;
    PyRef tensor;
    PyRef origin;
  };

  DeviceBatch(tt_session* session, TensorReader& reader, const TensorSaver& saver,
              PyObject* callbacks);

  bool IsCapturing(const TensorFacts& facts) {
    return facts.cuda_device >= 0 && kernel_.IsCapturing(facts.cuda_device);
  }

  CudaKernel& kernel() { return kernel_; }

  // Call this whenever the user's code may have run.
  void BeginHook() { framework_.BeginHook(); }

  // While a capture is set, launches on its queue go into it and yield no results. Null unsets it.
  void set_capture(GraphLaunches* capture) { capture_ = capture; }
  // Returns why the tensor can't be measured at replays of the graph being captured, or else null.
  const char* WhyNotInGraph(const TensorFacts& facts);

  // Adds an entry whose result is already being computed.
  void Keep(Entry entry);

  // For each tensor, call Prepare, complete the request's entry, and call Add. `origin` may be
  // None.
  [[nodiscard]] Request Prepare(PyObject* tensor, PyObject* origin, const TensorFacts& facts,
                                bool is_taped);
  void Add(Request request);

  // Launches our kernel on what this thread has added. Call it before the user's code runs again.
  void Launch();

  // Returns whether one more tensor would exceed the daemon's limit on awaited statistics.
  [[nodiscard]] bool overfull() const;

  // Call these between records. PassOnResults waits for the device only if too many results are
  // pending, and ReadBack always waits.
  void PassOnResults();
  void ReadBack();

 private:
  // Each thread has its own list. With a shared one, another thread could take a request and launch
  // it only after this thread had returned to the user's code.
  static std::vector<Request>& Unlaunched();

  void LaunchOnOneQueue(std::span<Request> requests);
  void LaunchInGraph(std::span<Request> requests);
  // This takes the result of our kernel, and reports the entry as lost if that hasn't arrived.
  void Resolve(const Entry& entry) const;
  void Resolve(const Entry& entry, const Statistics& statistics,
               std::uint64_t weight_checksum) const;

  tt_session* session_;
  const TensorSaver& saver_;
  FrameworkReduction framework_;
  CudaKernel kernel_;
  GraphLaunches* capture_ = nullptr;
  std::deque<Entry> entries_;
  std::size_t held_bytes_ = 0;
};

}  // namespace tensortap
