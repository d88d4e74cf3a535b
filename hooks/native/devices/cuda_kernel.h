// Loads our CUDA kernel on each GPU, and checks it there, when a tensor on that GPU is first met.
#pragma once

#include <Python.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "client/cuda/launch.h"
#include "client/cuda/reducer.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/devices/framework_reduction.h"
#include "hooks/native/tensors/framework.h"

namespace tensortap {

class CudaKernel {
 public:
  // A queue is where this thread's work for one GPU is launched.
  struct Queue {
    cuda::Reducer* reducer = nullptr;  // This is null if the kernel can't be used on that GPU.
    cuda::Stream stream = nullptr;

    friend bool operator==(const Queue&, const Queue&) = default;
  };

  CudaKernel(TensorReader& reader, const FrameworkReduction& framework, PyObject* callbacks);

  // Returns this thread's current GPU. The machine must have one.
  [[nodiscard]] int CurrentDevice() const {
    return static_cast<int>(ToInteger(CallMethod(cuda_, Interned("current_device"))));
  }
  [[nodiscard]] PyRef NewGraphMemory() const { return CallMethod(cuda_, Interned("graph_memory")); }
  // Returns whether this thread's work on that GPU is being captured in a graph.
  bool IsCapturing(int device);
  // The first call for a GPU waits for that GPU, so it must not be made during a capture.
  Queue QueueOf(int device);

  // Fills `job`, or returns false if the framework's operators must measure the tensor instead.
  static bool Plan(const Queue& queue, const TensorFacts& facts, cuda::Job& job);

  // Returns whether the framework's operators have replaced the kernel on any GPU.
  [[nodiscard]] bool HasFallenBack() const {
    return std::ranges::any_of(devices_, [](const auto& each) { return !each.second.usable; });
  }

  // Waits for every GPU's results, except those of a GPU that has failed.
  void Wait();
  // Warns once, and leaves that GPU's later tensors to the framework.
  void FallBack(const cuda::Reducer& reducer, const char* reason);

 private:
  struct Device {
    std::unique_ptr<cuda::Reducer> reducer;
    bool usable = false;
    std::set<cuda::Stream> streams_seen;
  };

  cuda::Stream StreamOf(int device) const;
  void Open(int ordinal, Device& device);
  void Check(int ordinal, cuda::Reducer& reducer);
  void Warn(int ordinal, const char* reason) const;

  TensorReader& reader_;
  const FrameworkReduction& framework_;
  PyRef cuda_;  // This is a tensortap._core.native_callbacks.Cuda, or None.
  PyRef current_stream_;
  std::map<int, Device> devices_;
};

}  // namespace tensortap
