// Defines the C API's opaque types.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <type_traits>

#include "client/fork_guard.h"
#include "client/link_process.h"
#include "client/session.h"
#include "client/stats/tensor_view.h"
#include "client/tensortap.h"
#include "client/value_buffer.h"

// NOLINTBEGIN(readability-identifier-naming): the C API names these.
struct tt_session {
  // These two members are constant once the session is open.
  tensortap::ForkGuard fork_guard;
  std::chrono::milliseconds timeout{};

  // These settings come from the current step's gate.
  std::array<std::atomic<int>, TT_SETTING_KERNEL_STATISTICS + 1> settings{};
  std::atomic<std::uint64_t> last_payload{0};

  std::mutex mutex;  // The mutex guards the members below.
  tensortap::LinkProcess link;
  std::optional<tensortap::Session> state;  // This is empty once the session is closed.
};

struct tt_values {
  tt_session* session;
  tensortap::ValueBuffer buffer;
};
// NOLINTEND(readability-identifier-naming)

namespace tensortap {

// Runs `action` on an open session, under its lock. Otherwise, or if memory runs out, it returns
// the result type's zero.
template <typename Action>
auto WithSession(tt_session* session, Action action) noexcept {
  using Result = std::invoke_result_t<Action, Session&>;
  // In a child the lock may be held by a thread that no longer exists, and the ring is unmapped.
  if (session == nullptr || session->fork_guard.in_child()) return Result();
  try {
    const std::scoped_lock lock(session->mutex);
    return session->state ? action(*session->state) : Result();
  } catch (const std::exception&) {
    return Result();
  }
}

// A tensor with too many axes has no valid view, and comes out as an unreadable scalar.
inline TensorView ViewOf(const tt_tensor& tensor) {
  const auto type = static_cast<ElementType>(tensor.element_type);
  if (tensor.rank < 0 || tensor.rank > kMaxTensorRank) return {};
  return {.data = tensor.data,
          .type = ElementSize(type) == 0 ? ElementType::kUnknown : type,
          .rank = tensor.rank,
          .shape = tensor.shape,
          .strides = tensor.strides,
          .origin = tensor.origin};
}

inline bool IsReadable(const TensorView& view) {
  return view.type != ElementType::kUnknown && (view.data != nullptr || view.ElementCount() == 0);
}

}  // namespace tensortap
