// The calls that a device graph captures run at each replay, and not during the capture. So their
// records are stored in a list, called a tape, and are sent after each replay.
#pragma once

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

// A call that goes on a tape has kWantedOnTape as its `wanted` bits. They select every section,
// since the filter applies only at a replay, plus kIsTaped, which the C API doesn't use.
inline constexpr std::uint8_t kIsTaped = 1U << 5;
inline constexpr std::uint8_t kWantedOnTape = kIsTaped | (kIsTaped - 1);

// Describes a forward call on a tape. The matching backward call may be on another tape.
struct TapedCall {
  CallName* name = nullptr;
  std::uint32_t region = 0;
  std::shared_ptr<TapedCall> parent;  // This is null if the parent is not on a tape.

  // The remaining fields describe the latest replay.
  std::uint64_t step_serial = 0;
  tt_call forward{};
  tt_call backward{};
  bool has_gone_backward = false;
  bool is_running = false;  // The replay happens inside this very call, which is recorded as usual.
};

struct TapeEvent {
  enum class Kind : std::uint8_t { kEnter, kExit, kParameterSlots, kParameterGradient, kUnseen };
  struct Free {
    void operator()(tt_values* values) const { tt_values_free(values); }
  };

  Kind kind;
  tt_call call{};  // For a parameter, `name` is the module's and `index` is the slot.
  std::shared_ptr<TapedCall> taped = nullptr;
  std::unique_ptr<tt_values, Free> values = nullptr;
  std::string sentence = {};
};

using CallTape = std::vector<TapeEvent>;

class TapeWriter {
 public:
  explicit TapeWriter(tt_session* session) : session_(session) {}

  // `is_captured` returns whether the calling thread's work is being captured. `tape` must stay
  // alive until End.
  void Begin(CallTape& tape, std::function<bool()> is_captured);
  void End() { tape_ = nullptr; }
  [[nodiscard]] bool IsTaping() const { return tape_ != nullptr && is_captured_(); }

  // Returns an index that identifies the call until the step ends, and that no real call has.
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
