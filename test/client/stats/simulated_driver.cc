// This file builds a libcuda.so.1 with one GPU, whose memory is the host's and whose kernels run at
// once. test/pytorch/simulated_gpu.py steers it through the variables.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "test/client/stats/host_kernels.h"

namespace {

constexpr int kInvalidContext = 201;
constexpr int kNotFound = 500;
constexpr int kLaunchFailed = 719;
constexpr int kCaptureUnsupported = 900;

char primary_context = 0;
char reduce_kernel = 0;
char finish_kernel = 0;
char rows_kernel = 0;
char any_event = 0;
std::vector<tensortap::cuda::Launch> captured_launches;
thread_local std::vector<void*> contexts;
thread_local int capture_mode = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): NVIDIA's names.
extern "C" {

int simulated_capturing = 0;
int simulated_captured = 0;
int simulated_allocations = 0;
int simulated_launches_left = -1;
int simulated_reductions = 0;
int simulated_row_launches = 0;
int simulated_tensors = 0;
int simulated_waits = 0;

// Runs one of the `simulated_captured` launches, as a replay of its graph would.
void simulated_replay(int launch) {
  tensortap::testing::ReduceOnHost(captured_launches.at(launch));
}

static int CheckUnsafeCall() {
  if (contexts.empty()) return kInvalidContext;
  return simulated_capturing != 0 && capture_mode == 0 ? kCaptureUnsupported : 0;
}

int cuGetErrorString(int result, const char** text) {
  *text = result == kLaunchFailed ? "unspecified launch failure" : nullptr;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) { return *device = ordinal; }

int cuDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) {
  *value = 2;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &primary_context;
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = contexts.empty() ? nullptr : contexts.back();
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(void** context) {
  cuCtxGetCurrent(context);
  contexts.pop_back();
  return 0;
}

int cuModuleLoadData(const void** module, const void* text) {
  *module = text;
  return CheckUnsafeCall();
}

int cuModuleGetFunction(void** function, const char* text, const char* name) {
  *function = std::string_view(name).ends_with("reduce") ? &reduce_kernel : &finish_kernel;
  if (std::string_view(name).ends_with("rows")) *function = &rows_kernel;
  return std::strstr(text, name) == nullptr ? kNotFound : 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, std::size_t) {
  *blocks = 3;
  return 0;
}

int cuMemAlloc_v2(void** memory, std::size_t size) {
  ++simulated_allocations;
  *memory = std::memset(std::malloc(size), 0xFF, size);
  return CheckUnsafeCall();
}

int cuMemHostAlloc(void** memory, std::size_t size, unsigned /*flags*/) {
  return cuMemAlloc_v2(memory, size);
}

int cuLaunchKernel(const void* kernel, unsigned blocks, unsigned, unsigned, unsigned, unsigned,
                   unsigned, unsigned, void* /*stream*/, void** arguments, void** /*extra*/) {
  namespace cuda = tensortap::cuda;
  if (contexts.empty()) return kInvalidContext;
  if (simulated_capturing != 0) {
    if (kernel != &reduce_kernel) std::abort();
    captured_launches.push_back(*static_cast<const cuda::Launch*>(arguments[0]));
    ++simulated_captured;
    return 0;
  }
  if (simulated_launches_left == 0) return kLaunchFailed;
  --simulated_launches_left;
  if (kernel == &finish_kernel) {
    tensortap::testing::FinishOnHost({*static_cast<cuda::Order**>(arguments[0]), blocks});
    return 0;
  }
  if (kernel == &rows_kernel) {
    ++simulated_row_launches;
    tensortap::testing::SketchRowsOnHost(*static_cast<const cuda::RowLaunch*>(arguments[0]));
    return 0;
  }
  const auto& launch = *static_cast<const cuda::Launch*>(arguments[0]);
  ++simulated_reductions;
  simulated_tensors += static_cast<int>(launch.job_count);
  tensortap::testing::ReduceOnHost(launch);
  return 0;
}

int cuStreamSynchronize(void* /*stream*/) {
  ++simulated_waits;
  return CheckUnsafeCall();
}

int cuEventCreate(void** event, unsigned /*flags*/) {
  *event = &any_event;
  return contexts.empty() ? kInvalidContext : 0;
}

int cuEventRecord(void* /*event*/, void* /*stream*/) {
  return contexts.empty() ? kInvalidContext : 0;
}

int cuEventSynchronize(void* /*event*/) {
  ++simulated_waits;
  return CheckUnsafeCall();
}

int cuStreamIsCapturing(void* /*stream*/, int* status) {
  *status = simulated_capturing;
  return contexts.empty() ? kInvalidContext : 0;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
