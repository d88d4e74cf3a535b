// A Gpu is one device with our kernels loaded. Every failure is a std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "client/cuda/launch.h"

namespace tensortap::cuda {

using Stream = void*;  // This is a CUstream.
using Event = void*;   // This is a CUevent.

class Gpu {
 public:
  virtual ~Gpu() = default;

  // Returns how many blocks the GPU runs at once.
  [[nodiscard]] virtual std::uint32_t max_blocks() const = 0;
  // Returns whether work queued on `stream` would go into a graph instead of running.
  virtual bool IsCapturing(Stream stream) = 0;

  // The memory lasts as long as this object.
  virtual std::span<Partial> AllocatePartials(std::size_t count) = 0;
  virtual std::span<Order> AllocateOrders(std::size_t count) = 0;

  // These three only queue their kernel.
  virtual void Reduce(Stream stream, const Launch& launch) = 0;
  virtual void Finish(Stream stream, std::span<Order> orders) = 0;
  virtual void SketchRows(Stream stream, const RowLaunch& launch) = 0;
  virtual void Wait(Stream stream) = 0;

  // An event marks the work that a stream has been given so far, and outlives that stream.
  virtual Event CreateEvent() = 0;
  virtual void Record(Event event, Stream stream) = 0;
  virtual void WaitForEvent(Event event) = 0;
};

// Uses the driver that the process has already loaded, and the device's primary context, which is
// the one that frameworks use.
std::unique_ptr<Gpu> OpenGpu(int ordinal);

}  // namespace tensortap::cuda
