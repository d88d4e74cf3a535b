// Defines every function that libtensortap_ascend.so exports.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/standard_error.h"
#include "hooks/ascend/core.h"
#include "hooks/ascend/host_calls.h"
#include "hooks/ascend/tensortap_ascend.h"

namespace tensortap::ascend {
namespace {

static_assert(TT_ASCEND_REFUSED == static_cast<int>(TT_OPEN_REFUSED) &&
              TT_ASCEND_UNAVAILABLE == static_cast<int>(TT_OPEN_UNAVAILABLE));

// At exit, another thread may be stuck in ACL with the lock. If so, the daemon finishes the files.
constexpr std::chrono::seconds kExitTimeout(10);

// This state is never destroyed, since the runtime's threads outlive static destructors.
struct Process {
  std::timed_mutex mutex;
  Core* core;
};
Process* process = nullptr;

// This is true while this thread holds the lock. Our own calls to ACL may re-enter through the
// preload shim.
constinit thread_local bool is_inside = false;

__attribute__((constructor)) void Begin() {
  process = new Process{.mutex = {}, .core = new Core};
  pthread_atfork(nullptr, nullptr, [] {
    if (!is_inside) process = new Process{.mutex = {}, .core = process->core->ForChild()};
  });
}

void CloseAtExit() {
  if (is_inside || !process->mutex.try_lock_for(kExitTimeout)) return;
  process->mutex.unlock();
  tt_ascend_close();
}

// exit() runs the latest handlers first, and ours must run before CANN shuts down. So our handler
// is registered again whenever CANN may have added its own, until the first window opens.
void PrecedeCannAtExit(const Core& core) {
  static constinit bool has_seen_window = false;
  static constinit bool has_registered = false;
  if (has_seen_window || (has_registered && !core.has_window())) return;
  has_seen_window = core.has_window();
  has_registered = true;
  std::atexit(CloseAtExit);
}

// Runs `action` under the lock. If memory runs out, or this thread is already inside the core, the
// result is zero.
template <typename Action>
auto WithCore(Action action) noexcept {
  using Result = std::invoke_result_t<Action, Core&>;
  if (is_inside) return Result();
  const std::scoped_lock lock(process->mutex);
  struct Visit {
    Visit() { is_inside = true; }
    ~Visit() {
      PrecedeCannAtExit(*process->core);
      is_inside = false;
    }
  } const visit;
  try {
    return action(*process->core);
  } catch (const std::exception& error) {
    dprintf(StandardErrorFd(),
            "tensortap: kernels may be missing, because of an internal error: %s\n", error.what());
    return Result();
  }
}

// Runs `action` only if the program or the Python package opened the dump, and so controls it.
template <typename Action>
auto WithControlledCore(Action action) noexcept {
  using Result = std::invoke_result_t<Action, Core&>;
  return WithCore(
      [&](Core& core) { return core.is_caller_controlled() ? action(core) : Result(); });
}

// MindSpore passes this map by value, which for such a type means by a hidden pointer.
using Extras = std::map<std::uint32_t, void*>;
constexpr std::uint32_t kKernelNames = 0;
constexpr std::uint32_t kIsKernelByKernel = 1;

template <typename Value>
const Value* Extra(const Extras& extras, std::uint32_t key) {
  const auto found = extras.find(key);
  return found == extras.end() ? nullptr : static_cast<const Value*>(found->second);
}

}  // namespace
}  // namespace tensortap::ascend

using tensortap::ascend::Core;
using tensortap::ascend::WithControlledCore;
using tensortap::ascend::WithCore;

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): looked up by name.
extern "C" {

tt_ascend_result tt_ascend_open(const char* config, char* message, size_t message_size) {
  tt_ascend_result result = TT_ASCEND_UNAVAILABLE;
  if (message_size > 0) message[0] = '\0';
  WithCore([&](Core& core) {
    const tensortap::ascend::OwnSession own = core.Open(config);
    if (message_size > 0) message[own.message.copy(message, message_size - 1)] = '\0';
    result = static_cast<tt_ascend_result>(own.result);
  });
  return result;
}

void tt_ascend_close() {
  WithCore([](Core& core) { core.Close(); });
}

void tt_ascend_set_rank(int32_t rank, int32_t world_size) {
  WithControlledCore([&](Core& core) { core.SetRank(rank, world_size); });
}

bool tt_ascend_start() {
  return WithControlledCore([](Core& core) { return core.Start(); });
}

void tt_ascend_stop() {
  WithControlledCore([](Core& core) { core.Stop(); });
}

void tt_ascend_step() {
  WithControlledCore([](Core& core) { core.SetStep(core.step() + 1); });
}

void tt_ascend_set_step(int64_t step) {
  if (step >= 0) WithControlledCore([&](Core& core) { core.SetStep(step); });
}

// The Python package lends its session through this. Returns false if its version is not ours.
bool tt_ascend_internal_borrow(const tensortap::ascend::SessionCalls* calls) {
  if (std::string_view(calls->version) != tensortap::kVersion) return false;
  WithCore([&](Core& core) { core.Borrow(*calls); });
  return true;
}

void tt_ascend_internal_set_in_api(bool is_in_api) {
  WithControlledCore([&](Core& core) { is_in_api ? core.EnterApi() : core.LeaveApi(); });
}

int tt_ascend_internal_host_call(const HostCall* call) {
  // ACL's functions may call each other through the preload shim.
  static constinit thread_local bool is_in_host_call = false;
  if (std::exchange(is_in_host_call, true)) return CallRealFunction(call);
  const bool is_withheld = WithCore([&](Core& core) { return !core.BeforeHostCall(*call); });
  // The lock is not held here, since the call may wait for another thread that calls ACL.
  const int result = is_withheld ? 0 : CallRealFunction(call);
  WithCore([&](Core& core) { core.AfterHostCall(*call, result); });
  is_in_host_call = false;
  return result;
}

void MS_DbgOnStepBegin(uint32_t device, int32_t step, const tensortap::ascend::Extras& extras) {
  using tensortap::ascend::Extra;
  // A string of libstdc++'s old ABI is one pointer to its text.
  const auto* names = Extra<std::vector<const char*>>(extras, tensortap::ascend::kKernelNames);
  const bool* by_kernel = Extra<bool>(extras, tensortap::ascend::kIsKernelByKernel);
  WithCore([&](Core& core) {
    core.BeginGraph(device, std::max(step, 0),
                    names == nullptr ? std::span<const char* const>() : *names,
                    by_kernel != nullptr && *by_kernel);
  });
}

void MS_DbgOnStepEnd(const tensortap::ascend::Extras& /*empty*/) {
  WithCore([](Core& core) { core.EndGraph(); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
