// A gate is a config in the fixed layout that a trainer can read from shared memory with no parser.
// The daemon compiles it, and the trainer uses it to skip work that the daemon would throw away.
//
// A trainer may have several gates, each for a span of steps, and picks the one that applies when
// it enters a step. gate_board.h describes how a gate is published. The first gate is published
// before the ring's consumer state becomes kAttached.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "proto/abi/number_set.h"
#include "proto/abi/ring_layout.h"
#include "proto/abi/risk_level.h"
#include "proto/abi/task.h"

namespace tensortap {

// A list of patterns may take this many bytes, counting one extra byte for each entry.
inline constexpr std::size_t kMaxPatternBytes = std::size_t{128} << 10;
inline constexpr std::size_t kMaxCheckSettingsBytes = std::size_t{128} << 10;
inline constexpr std::size_t kMaxHostSettingsBytes = std::size_t{16} << 10;
inline constexpr std::size_t kMaxDumpPathBytes = 4096;

// A text of fewer than kCapacity bytes.
template <std::size_t kCapacity>
struct FixedText {
  std::uint64_t used_bytes;
  char text[kCapacity];

  [[nodiscard]] bool empty() const { return used_bytes == 0; }
  [[nodiscard]] std::string_view view() const {
    return {text, std::min<std::size_t>(used_bytes, kCapacity)};
  }
};

// A list of names or parts of names, each of which ends with a NUL.
struct PatternList : FixedText<kMaxPatternBytes> {
  [[nodiscard]] std::vector<std::string_view> Entries() const {
    std::vector<std::string_view> entries;
    std::string_view rest = view();
    for (std::size_t end = rest.find('\0'); end != std::string_view::npos; end = rest.find('\0')) {
      entries.push_back(rest.substr(0, end));
      rest.remove_prefix(end + 1);
    }
    return entries;
  }
};

// These are the bits of Gate::data_mode. If a config names neither direction, both direction bits
// are set, and likewise for input and output.
inline constexpr std::uint8_t kModeForward = 1;
inline constexpr std::uint8_t kModeBackward = 2;
inline constexpr std::uint8_t kModeInput = 4;
inline constexpr std::uint8_t kModeOutput = 8;

inline constexpr std::uint8_t kAllKernelStatistics = 0x7f;

// What a trainer needs in order to set up the device's runtime at Level::kKernels. The daemon does
// the actual filtering of kernels. At the other levels every field is zero.
struct KernelDumpOptions {
  // Bit N asks the runtime for Config.Statistic number N. Zero asks it for tensors instead.
  std::uint8_t statistics;
  // The runtime computes statistics in each tensor's own dtype.
  std::uint8_t low_precision;
  // Each of `patterns` is a kernel's full name, so the runtime can be asked for just those kernels.
  std::uint8_t patterns_are_names;
  // The config's `list`, as written. It is empty if the config selects every kernel or an API call.
  PatternList patterns;
};

// These follow the config's summary_mode, in which a CRC-32 is called md5.
enum class Checksums : std::uint8_t { kNone = 0, kCrc32 = 1, kXor = 2 };

struct Gate {
  Task task;
  Level level;
  std::uint8_t data_mode;
  Checksums checksums;
  RiskLevel risk_level;
  std::uint8_t async_dump;
  std::uint8_t enable_dataloader;
  std::uint8_t idle;  // No step is selected.
  NumberSet steps;
  NumberSet ranks;  // A process with no rank counts as rank 0.
  // Only calls whose names contain one of these are recorded. An empty list selects every call.
  PatternList list;
  // The tensors of calls whose names contain one of these are saved under the task statistics.
  PatternList tensor_list;
  // The full names of the first and the last call to record, or no entries.
  PatternList scope;
  KernelDumpOptions kernel_dump;
  FixedText<kMaxDumpPathBytes> dump_path;
  // The HostSettings of config.proto, as JSON.
  FixedText<kMaxHostSettingsBytes> host_settings;
  // The training check's settings from config.proto, as JSON. Other tasks leave this empty.
  FixedText<kMaxCheckSettingsBytes> check_settings;

  // Returns whether kernels are dumped only during the API call that `list` names.
  [[nodiscard]] bool dumps_one_api() const { return level == Level::kKernels && !list.empty(); }

  [[nodiscard]] bool Selects(std::int64_t step, std::int32_t rank) const {
    return idle == 0 && steps.Contains(step) && ranks.Contains(rank < 0 ? 0 : rank);
  }
};

// A trainer's gates are numbered in the order of their publication. The number is the generation.
inline constexpr std::uint32_t kFirstGeneration = 1;
inline constexpr std::int64_t kNoLastStep = std::numeric_limits<std::int64_t>::max();

// If the spans of several committed gates hold a step, the gate of the latest generation applies.
struct GateSpan {
  std::uint32_t generation = kFirstGeneration;
  std::int64_t first_step = 0;
  std::int64_t last_step = kNoLastStep;
};

enum class SlotState : std::uint8_t {
  kEmpty = 0,    // The slot is unused, or a gate is being written to it.
  kArmed = 1,    // A trainer that reaches the span waits briefly for a commit or a withdrawal.
  kOverdue = 2,  // The gate is still undecided, and the trainer has stopped waiting for it.
  kCommitted = 3,
};

struct GateSlot {
  // The stamp is the generation shifted left by 8 bits, plus a SlotState. Whoever reads the other
  // fields must check afterwards that the stamp has not changed.
  std::atomic<std::uint64_t> stamp;
  std::atomic<std::int64_t> first_step;
  std::atomic<std::int64_t> last_step;
  Gate gate;
};

inline constexpr std::size_t kGateSlots = 4;

// The board lies at kGateOffset in the shared memory.
struct GateBoard {
  GateSlot slots[kGateSlots];
};
static_assert(kGateOffset + sizeof(GateBoard) <= kRingDataOffset);

inline GateBoard& BoardOf(RingHeader& header) {
  return *reinterpret_cast<GateBoard*>(reinterpret_cast<char*>(&header) + kGateOffset);
}

}  // namespace tensortap
