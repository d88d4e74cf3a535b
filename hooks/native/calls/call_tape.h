// Calls that a device graph captures don't run then, but at each replay. So what would have been
// sent of them goes on a tape, which each replay plays.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_CALL_TAPE_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_CALL_TAPE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/calls/call_names.h"

namespace tensortap {

// The `wanted` of a call that goes on a tape: every section, since the gate is asked only at a
// replay, and a bit that the C API doesn't use.
inline constexpr std::uint8_t kIsTaped = 1U << 5;
inline constexpr std::uint8_t kWantedOnTape = kIsTaped | (kIsTaped - 1);

// A forward call on a tape. Its backward twin may be on another.
struct TapedCall {
  CallName* name = nullptr;
  std::uint32_t region = 0;
  std::shared_ptr<TapedCall> parent;  // Null if that is not on a tape.

  // Of the latest replay.
  std::uint64_t step_serial = 0;
  tt_call forward{};
  tt_call backward{};
  bool has_gone_backward = false;
  bool is_running = false;  // The replay is its own body, and so it has real records.
};

struct TapeEvent {
  enum class Kind : std::uint8_t { kEnter, kExit, kParameterSlots, kParameterGradient, kUnseen };
  struct Free {
    void operator()(tt_values* values) const { tt_values_free(values); }
  };

  Kind kind;
  tt_call call{};  // For a parameter, the module's name, and the slot as its index.
  std::shared_ptr<TapedCall> taped = nullptr;
  std::unique_ptr<tt_values, Free> values = nullptr;
  std::string sentence = {};
};

using CallTape = std::vector<TapeEvent>;

class TapeWriter {
 public:
  explicit TapeWriter(tt_session* session) : session_(session) {}

  // `is_captured` tells whether the calling thread's work is. `tape` must last until End.
  void Begin(CallTape& tape, std::function<bool()> is_captured);
  void End() { tape_ = nullptr; }
  [[nodiscard]] bool IsTaping() const { return tape_ != nullptr && is_captured_(); }

  // An index that stands for the call until the step ends, and that no real call has.
  std::uint32_t Number(CallName& name, std::uint32_t region);
  static bool IsTapedIndex(std::uint32_t index) { return index >= kFirstIndex; }
  void BeginStep() { calls_.clear(); }

  // These do nothing after End. `values` may be null, and is copied.
  void Add(TapeEvent::Kind kind, const tt_call& call, const tt_values* values);
  void AddUnseen(std::string_view sentence, std::uint32_t stack);

 private:
  static constexpr std::uint32_t kFirstIndex = 1U << 31;

  [[nodiscard]] std::shared_ptr<TapedCall> Find(std::uint32_t index) const;

  tt_session* session_;
  CallTape* tape_ = nullptr;
  std::function<bool()> is_captured_;
  std::vector<std::shared_ptr<TapedCall>> calls_;
  std::set<std::pair<std::uint32_t, std::string>> noted_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_CALL_TAPE_H_
