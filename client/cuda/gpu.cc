#include "client/cuda/gpu.h"

#include <algorithm>
#include <stdexcept>

#include "client/cuda/driver.h"

namespace tensortap::cuda {
namespace {

// NOLINTNEXTLINE(modernize-raw-string-literal): it is generated.
constexpr char kKernels[] =
#include "client/cuda/kernels.ptx.inc"
    ;

// The memory and the module are never freed, and go with the context. At exit the driver may be
// gone before this object is.
class DriverGpu final : public Gpu {
 public:
  explicit DriverGpu(int ordinal) {
    int device = 0;
    int unified = 0;
    int processors = 0;
    driver_.get_device(&device, ordinal);
    driver_.get_attribute(&unified, kUnifiedAddressingAttribute, device);
    if (unified == 0) throw std::runtime_error("the GPU has no unified addressing");
    driver_.get_attribute(&processors, kProcessorCountAttribute, device);
    driver_.retain_primary_context(&context_, device);

    const InContext in_context(*this);
    const OutsideCaptures outside_captures(driver_);
    Handle module = nullptr;
    driver_.load_module(&module, kKernels);
    driver_.get_function(&reduce_, module, "tensortap_reduce");
    driver_.get_function(&weight_reduce_, module, "tensortap_weight_reduce");
    driver_.get_function(&finish_, module, "tensortap_finish");
    driver_.get_function(&sketch_rows_, module, "tensortap_sketch_rows");
    int resident = 0;
    driver_.blocks_per_processor(&resident, reduce_, kBlockThreads, 0);
    max_blocks_ = processors * std::clamp(resident, 1, kBlocksPerProcessor);
  }

  [[nodiscard]] std::uint32_t max_blocks() const override { return max_blocks_; }

  bool IsCapturing(Stream stream) override {
    const InContext in_context(*this);
    int status = 0;
    // The default stream answers with an error if using it would spoil another stream's capture.
    return driver_.get_capture_status.Try(stream, &status) == kImplicitCaptureError || status != 0;
  }

  std::span<Partial> AllocatePartials(std::size_t count) override {
    const InContext in_context(*this);
    const OutsideCaptures outside_captures(driver_);
    Handle memory = nullptr;
    driver_.allocate(&memory, count * sizeof(Partial));
    return {static_cast<Partial*>(memory), count};
  }

  std::span<Order> AllocateOrders(std::size_t count) override {
    const InContext in_context(*this);
    const OutsideCaptures outside_captures(driver_);
    void* memory = nullptr;
    driver_.allocate_on_host(&memory, count * sizeof(Order), kMapIntoDevice);
    return {static_cast<Order*>(memory), count};
  }

  void Reduce(Stream stream, const Launch& launch) override {
    const std::span jobs(launch.jobs, launch.job_count);
    const unsigned blocks = launch.block_ends[launch.job_count - 1];
    if (!std::ranges::all_of(jobs, &Job::is_weight)) Run(reduce_, stream, blocks, &launch);
    if (std::ranges::any_of(jobs, &Job::is_weight)) Run(weight_reduce_, stream, blocks, &launch);
  }

  void Finish(Stream stream, std::span<Order> orders) override {
    const Order* const first = orders.data();
    Run(finish_, stream, static_cast<unsigned>(orders.size()), &first);
  }

  void SketchRows(Stream stream, const RowLaunch& launch) override {
    Run(sketch_rows_, stream, static_cast<unsigned>(launch.view.rows()), &launch);
  }

  void Wait(Stream stream) override {
    const InContext in_context(*this);
    const OutsideCaptures outside_captures(driver_);
    driver_.synchronize_stream(stream);
  }

  Event CreateEvent() override {
    const InContext in_context(*this);
    const OutsideCaptures outside_captures(driver_);
    Event event = nullptr;
    driver_.create_event(&event, kEventWithoutTiming);
    return event;
  }

  void Record(Event event, Stream stream) override {
    const InContext in_context(*this);
    driver_.record_event(event, stream);
  }

  void WaitForEvent(Event event) override {
    const InContext in_context(*this);
    const OutsideCaptures outside_captures(driver_);
    driver_.synchronize_event(event);
  }

 private:
  // Makes the GPU's context current for a scope, since the thread may have another device's
  // context, or none.
  class InContext {
   public:
    explicit InContext(const DriverGpu& gpu) : driver_(gpu.driver_) {
      Handle current = nullptr;
      driver_.get_context(&current);
      pushed_ = current != gpu.context_;
      if (pushed_) driver_.push_context(gpu.context_);
    }
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext() {
      Handle popped = nullptr;
      if (pushed_) driver_.pop_context.Try(&popped);
    }

   private:
    const Driver& driver_;
    bool pushed_ = false;
  };

  // Relaxes the thread's capture mode for a scope. Otherwise allocating or waiting would spoil a
  // capture on any stream of any thread.
  class OutsideCaptures {
   public:
    explicit OutsideCaptures(const Driver& driver) : driver_(driver) {
      driver_.exchange_capture_mode(&mode_);
    }
    OutsideCaptures(const OutsideCaptures&) = delete;
    OutsideCaptures& operator=(const OutsideCaptures&) = delete;
    ~OutsideCaptures() { driver_.exchange_capture_mode.Try(&mode_); }

   private:
    const Driver& driver_;
    int mode_ = kRelaxedCaptureMode;
  };

  void Run(Handle kernel, Stream stream, unsigned blocks, const void* argument) {
    const InContext in_context(*this);
    void* arguments[] = {const_cast<void*>(argument)};
    driver_.launch(kernel, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream, arguments, nullptr);
  }

  const Driver driver_;
  Handle context_ = nullptr;
  Handle reduce_ = nullptr;
  Handle weight_reduce_ = nullptr;
  Handle finish_ = nullptr;
  Handle sketch_rows_ = nullptr;
  std::uint32_t max_blocks_ = 0;
};

}  // namespace

std::unique_ptr<Gpu> OpenGpu(int ordinal) { return std::make_unique<DriverGpu>(ordinal); }

}  // namespace tensortap::cuda
