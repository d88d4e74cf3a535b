// The entry points of libascendcl.so, each checking in the real runtime's order.

#include "test/ascend/sim/runtime.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "test/ascend/sim/dump_config.h"

namespace aclsim {
namespace {

// As in ApiImpl::GetDeviceCount, src/runtime/api/impl/api_impl.cc.
int DeviceCount() {
  constexpr int kInstalled = 8;
  const char* const visible = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (!visible) return kInstalled;
  return 1 + static_cast<int>(std::ranges::count(std::string_view(visible), ','));
}

// Logs the call. A failure that a test asked for takes the place of `body`.
template <typename Body>
aclError Enter(const std::string& function, Body body) {
  Runtime& runtime = Runtime::Get();
  const std::lock_guard lock(runtime.mutex);
  const auto failure = runtime.failures.find(function);
  const aclError code = failure == runtime.failures.end() ? body(runtime) : failure->second;
  runtime.calls.emplace_back(function, code);
  return code;
}

aclError OnRegistrationCall(const char* function, aclError code) {
  return Enter(function, [code](Runtime&) { return code; });
}

aclError CheckDumpCall(const Runtime& runtime, bool needs_started) {
  if (!runtime.is_up) return ACL_ERROR_UNINITIALIZE;
  if (runtime.is_old && runtime.armed_by_init) return ACL_ERROR_DUMP_ALREADY_RUN;
  if (runtime.dump_started == needs_started) return ACL_SUCCESS;
  return needs_started ? ACL_ERROR_DUMP_NOT_RUN : ACL_ERROR_REPEAT_INITIALIZE;
}

void Apply(Runtime& runtime, const DumpConfig& config) {
  runtime.configs.push_back(config.json);
  runtime.dumper.Arm(config);
  // DumpManager::KFCResourceInit, in dump_manager.cpp, sets up each device that it can see.
  for (int device = 0; config.statistics && device < DeviceCount(); ++device) {
    runtime.devices_in_use.insert(device);
  }
}

// The real runtime would deadlock.
void RefuseInCallback(const char* function) {
  if (!Receiver::IsDeliveryThread()) return;
  std::fprintf(stderr, "simulated CANN: %s was called from the dump callback\n", function);
  std::abort();
}

[[gnu::constructor]] void ConnectToDumpLibrary() {
  Runtime& runtime = Runtime::Get();
  runtime.delivery.registration = SimOwnRegistration();
  runtime.delivery.registration->on_call = OnRegistrationCall;
  runtime.receiver.Configure(runtime.delivery);
}

}  // namespace

Runtime& Runtime::Get() {
  static auto* const runtime = new Runtime;
  return *runtime;
}

std::optional<int>& ThreadDevice() {
  thread_local std::optional<int> device;
  return device;
}

}  // namespace aclsim

using aclsim::Enter;
using aclsim::Runtime;

void SimUseHostRegistration(SimRegistration* registration) {
  Runtime& runtime = Runtime::Get();
  const std::lock_guard lock(runtime.mutex);
  registration->on_call = aclsim::OnRegistrationCall;
  runtime.delivery.registration = runtime.host_registration = registration;
  runtime.receiver.Configure(runtime.delivery);
}

aclError aclInit(const char* config_path) {
  return Enter(__func__, [&](Runtime& runtime) -> aclError {
    if (runtime.is_up) return ACL_ERROR_REPEAT_INITIALIZE;
    std::optional<aclsim::DumpConfig> config;
    if (config_path && *config_path) {
      if (const aclError code = aclsim::ReadDumpConfig(config_path, config)) return code;
    }
    if (config) aclsim::Apply(runtime, *config);
    runtime.armed_by_init = runtime.dumper.is_armed();
    if (runtime.armed_by_init) runtime.receiver.Start();
    runtime.is_up = true;
    runtime.was_finalized = false;
    return ACL_SUCCESS;
  });
}

aclError aclFinalize() {
  aclsim::RefuseInCallback(__func__);
  return Enter(__func__, [](Runtime& runtime) -> aclError {
    if (runtime.was_finalized) return ACL_ERROR_REPEAT_FINALIZE;
    runtime.dumper.Disarm();
    runtime.receiver.Stop();
    runtime.is_up = runtime.dump_started = runtime.armed_by_init = false;
    runtime.was_finalized = true;
    aclsim::ThreadDevice().reset();
    return ACL_SUCCESS;
  });
}

aclError aclmdlInitDump() {
  return Enter(__func__, [](Runtime& runtime) -> aclError {
    if (const aclError code = aclsim::CheckDumpCall(runtime, /*needs_started=*/false)) return code;
    runtime.receiver.Start();
    runtime.dump_started = true;
    return ACL_SUCCESS;
  });
}

aclError aclmdlSetDump(const char* config_path) {
  return Enter(__func__, [&](Runtime& runtime) -> aclError {
    if (const aclError code = aclsim::CheckDumpCall(runtime, /*needs_started=*/true)) return code;
    if (!config_path) return ACL_ERROR_INVALID_PARAM;
    std::optional<aclsim::DumpConfig> config;
    if (const aclError code = aclsim::ReadDumpConfig(config_path, config)) return code;
    if (!config) return ACL_ERROR_INVALID_DUMP_CONFIG;
    // This and aclmdlFinalizeDump copy a switch to the device with rtMemcpy (operator_dumper.cpp),
    // which a capture refuses (api_impl.cc).
    if (runtime.is_capturing) return ACL_ERROR_INTERNAL_ERROR;
    aclsim::Apply(runtime, *config);
    return ACL_SUCCESS;
  });
}

aclError aclmdlFinalizeDump() {
  aclsim::RefuseInCallback(__func__);
  return Enter(__func__, [](Runtime& runtime) -> aclError {
    if (const aclError code = aclsim::CheckDumpCall(runtime, /*needs_started=*/true)) return code;
    if (runtime.is_capturing) return ACL_ERROR_INTERNAL_ERROR;
    runtime.dumper.Disarm();
    if (runtime.drains_on_finalize) runtime.receiver.Stop();
    runtime.dump_started = false;
    return ACL_SUCCESS;
  });
}

aclError aclrtSetDevice(int32_t device) {
  return Enter(__func__, [&](Runtime& runtime) -> aclError {
    if (device < 0 || device >= aclsim::DeviceCount()) return ACL_ERROR_RT_INVALID_DEVICEID;
    aclsim::ThreadDevice() = runtime.last_device = device;
    runtime.devices_in_use.insert(device);
    return ACL_SUCCESS;
  });
}

aclError aclrtGetDevice(int32_t* device) {
  return Enter(__func__, [&](Runtime&) -> aclError {
    if (!device) return ACL_ERROR_INVALID_PARAM;
    if (!aclsim::ThreadDevice()) return ACL_ERROR_RT_CONTEXT_NULL;
    *device = *aclsim::ThreadDevice();
    return ACL_SUCCESS;
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return Enter(__func__, [&](Runtime&) -> aclError {
    if (!count) return ACL_ERROR_INVALID_PARAM;
    *count = aclsim::DeviceCount();
    return ACL_SUCCESS;
  });
}

// A kernel is over, and its files are queued, when its launch returns. Delivery is not waited for.
aclError aclrtSynchronizeDevice() {
  return Enter(__func__, [](Runtime& runtime) -> aclError {
    if (!aclsim::ThreadDevice()) return ACL_ERROR_RT_CONTEXT_NULL;
    // Context::Synchronize, in context.cc, refuses and leaves the capture as it is.
    return runtime.is_capturing ? ACL_ERROR_RT_STREAM_CAPTURED : ACL_SUCCESS;
  });
}
