// Declares the few functions of NVIDIA's driver that we call. They are found at run time, so that
// neither building nor installing needs CUDA.
#pragma once

#include <cstddef>

namespace tensortap::cuda {

// Contexts, modules, functions, streams and device addresses are all pointer-sized.
using Handle = void*;

// These throw a std::runtime_error.
Handle FindDriverFunction(const char* name);
[[noreturn]] void ThrowDriverError(const char* name, int result);

template <typename... Parameters>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name)
      : name_(name),
        function_(reinterpret_cast<int (*)(Parameters...)>(FindDriverFunction(name))) {}

  // Returns a CUresult, which is 0 for success.
  int Try(Parameters... arguments) const { return function_(arguments...); }

  void operator()(Parameters... arguments) const {
    if (const int result = Try(arguments...); result != 0) ThrowDriverError(name_, result);
  }

 private:
  const char* name_;
  int (*function_)(Parameters...);
};

struct Driver {
  DriverFunction<int*, int> get_device{"cuDeviceGet"};
  DriverFunction<int*, int, int> get_attribute{"cuDeviceGetAttribute"};
  DriverFunction<Handle*, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  DriverFunction<Handle*> get_context{"cuCtxGetCurrent"};
  DriverFunction<Handle> push_context{"cuCtxPushCurrent_v2"};
  DriverFunction<Handle*> pop_context{"cuCtxPopCurrent_v2"};
  DriverFunction<Handle*, const void*> load_module{"cuModuleLoadData"};
  DriverFunction<Handle*, Handle, const char*> get_function{"cuModuleGetFunction"};
  DriverFunction<int*, Handle, int, std::size_t> blocks_per_processor{
      "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  DriverFunction<Handle*, std::size_t> allocate{"cuMemAlloc_v2"};
  DriverFunction<void**, std::size_t, unsigned> allocate_on_host{"cuMemHostAlloc"};
  DriverFunction<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                 Handle, void**, void**>
      launch{"cuLaunchKernel"};
  DriverFunction<Handle> synchronize_stream{"cuStreamSynchronize"};
  DriverFunction<Handle*, unsigned> create_event{"cuEventCreate"};
  DriverFunction<Handle, Handle> record_event{"cuEventRecord"};
  DriverFunction<Handle> synchronize_event{"cuEventSynchronize"};
  DriverFunction<Handle, int*> get_capture_status{"cuStreamIsCapturing"};
  DriverFunction<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
};

inline constexpr int kProcessorCountAttribute = 16;
inline constexpr int kUnifiedAddressingAttribute = 41;
inline constexpr unsigned kMapIntoDevice = 2;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kRelaxedCaptureMode = 2;
inline constexpr int kImplicitCaptureError = 906;

}  // namespace tensortap::cuda
