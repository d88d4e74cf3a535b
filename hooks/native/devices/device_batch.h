// Tensors whose statistics are being reduced on a device. Our CUDA kernel's results are passed on
// as they arrive; the framework's are read back together.
#ifndef TENSORTAP_HOOKS_NATIVE_DEVICES_DEVICE_BATCH_H_
#define TENSORTAP_HOOKS_NATIVE_DEVICES_DEVICE_BATCH_H_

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

// Our launches inside one CUDA graph.
struct GraphReadings {
  int device = 0;
  CudaKernel::Queue queue;  // Where its capture began.
  cuda::GraphSums sums;
  PyRef memory;  // A tensortap._core.support.GraphMemory.
  std::unordered_map<std::uint64_t, std::size_t> job_by_id;  // Ids from tt_add_device_tensor.
};

class DeviceBatch {
 public:
  struct Entry {
    std::uint64_t id = 0;  // From tt_add_device_tensor.
    PyRef reduction;       // The framework's, or else
    cuda::Result result;   // our kernel's.
    PyRef copy;            // If the elements are needed, for a checksum or for `payload`.
    std::uint64_t payload = 0;
    std::shared_ptr<Evidence> evidence;
    std::size_t held_bytes = 0;
  };

  struct Request {
    Entry entry;
    // These are for our kernel.
    CudaKernel::Queue queue;
    cuda::Job job;
    PyRef tensor;
    PyRef origin;
  };

  DeviceBatch(tt_session* session, TensorReader& reader, const TensorSaver& saver,
              PyObject* support);

  bool IsCapturing(const TensorFacts& facts) {
    return facts.cuda_device >= 0 && kernel_.IsCapturing(facts.cuda_device);
  }

  CudaKernel& kernel() { return kernel_; }

  // Call it whenever the user's code may have run.
  void BeginHook() { framework_.BeginHook(); }

  // While it is set, launches on its queue go into it, and get no results. Null unsets it.
  void set_capture(GraphReadings* capture) { capture_ = capture; }
  // Null if the tensor can be measured at each replay of the graph that is being captured.
  const char* WhyNotInGraph(const TensorFacts& facts);

  // For a result that is already on its way.
  void Keep(Entry entry);

  // Call these two for each tensor, with the entry completed in between. `origin` may be None.
  [[nodiscard]] Request Prepare(PyObject* tensor, PyObject* origin, const TensorFacts& facts);
  void Add(Request request);

  // Launches our kernel on what this thread has added. Call it before the user's code runs again.
  void Launch();

  // One record with this many tensors would outrun the daemon's limit on waiting statistics.
  [[nodiscard]] bool overfull() const;

  // Call these between records. The first waits for the device only if too much has piled up.
  void PassOnResults();
  void ReadBack();

 private:
  // Of this thread alone: another might let our caller run on before it had launched them.
  static std::vector<Request>& Unlaunched();

  void LaunchOnOneQueue(std::span<Request> requests);
  void LaunchInGraph(std::span<Request> requests);
  void Resolve(const Entry& entry, const Statistics* statistics) const;

  tt_session* session_;
  const TensorSaver& saver_;
  FrameworkReduction framework_;
  CudaKernel kernel_;
  GraphReadings* capture_ = nullptr;
  std::deque<Entry> entries_;
  std::size_t held_bytes_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_DEVICES_DEVICE_BATCH_H_
