// The config as the daemon compiles it for a producer, which uses it to skip work that would be
// thrown away.
//
// A producer may have several gates, each for a span of steps, and takes up the one that applies as
// it enters a step. gate_board.h has the moves of both sides. The first gate is published by the
// time that the consumer state is kAttached.
#ifndef TENSORTAP_PROTO_ABI_GATE_H_
#define TENSORTAP_PROTO_ABI_GATE_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "proto/abi/number_set.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

// For each of `list`, `tensor_list` and `scope`, counting one more byte per entry.
inline constexpr std::size_t kMaxPatternBytes = std::size_t{128} << 10;

enum class Task : std::uint8_t {
  kStatistics = 0,
  kTensor = 1,
  kStructure = 2,
  kOverflowCheck = 3,
  // The training checks. The first also records as kStatistics does; the others make no dump.
  kPerturbation = 4,
  kGradientProbe = 5,
  kMonitor = 6,
};

enum class Level : std::uint8_t { kModules = 0, kApis = 1, kMix = 2, kDebug = 3, kKernels = 4 };

struct PatternList {
  std::uint64_t used_bytes;
  char text[kMaxPatternBytes];  // Each entry ends with a NUL.

  [[nodiscard]] std::vector<std::string_view> Entries() const {
    std::vector<std::string_view> entries;
    std::string_view rest(text, std::min<std::size_t>(used_bytes, kMaxPatternBytes));
    for (std::size_t end = rest.find('\0'); end != std::string_view::npos; end = rest.find('\0')) {
      entries.push_back(rest.substr(0, end));
      rest.remove_prefix(end + 1);
    }
    return entries;
  }
};

// The bits of Gate::data_mode. A pair of which the config names neither half has both set.
inline constexpr std::uint8_t kModeForward = 1;
inline constexpr std::uint8_t kModeBackward = 2;
inline constexpr std::uint8_t kModeInput = 4;
inline constexpr std::uint8_t kModeOutput = 8;

// The bits of Gate::kernels. The low ones, in the order of Config.Statistic, are the statistics to
// ask the runtime for; with none, it is asked for tensors.
inline constexpr std::uint8_t kKernelStatistics = 0x7f;
inline constexpr std::uint8_t kKernelsOfOneApi = 0x80;

// At level kKernels the daemon alone filters kernels, and the lists say what a producer needs in
// order to set up the runtime: `list` has the API, or else the kernels if all are named in full,
// and `scope` has the dump path, and then the precision if that is "low".
//
// Under a training check, `tensor_list` has one entry: the check's settings, as JSON.
struct Gate {
  Task task;
  Level level;
  std::uint8_t data_mode;
  std::uint8_t checksums;  // summary_mode md5.
  std::uint8_t async_dump;
  std::uint8_t enable_dataloader;
  std::uint8_t idle;  // No step is selected.
  std::uint8_t kernels;
  NumberSet steps;
  NumberSet ranks;  // A process with no rank counts as rank 0.
  PatternList list;
  PatternList tensor_list;
  PatternList scope;  // No entries, or two.

  [[nodiscard]] bool is_check() const { return task >= Task::kPerturbation; }
  [[nodiscard]] bool dumps_one_api() const { return (kernels & kKernelsOfOneApi) != 0; }

  [[nodiscard]] bool Selects(std::int64_t step, std::int32_t rank) const {
    return idle == 0 && steps.Contains(step) && ranks.Contains(rank < 0 ? 0 : rank);
  }
};

inline constexpr std::uint32_t kFirstGeneration = 1;
inline constexpr std::int64_t kNoLastStep = std::numeric_limits<std::int64_t>::max();

// Of the committed gates whose span holds a step, the one of the latest generation applies.
struct GateSpan {
  std::uint32_t generation = kFirstGeneration;
  std::int64_t first_step = 0;
  std::int64_t last_step = kNoLastStep;
};

enum class SlotState : std::uint8_t {
  kEmpty = 0,    // Or being written.
  kArmed = 1,    // Undecided. A producer that reaches its span waits a moment for the decision.
  kOverdue = 2,  // Undecided, and the producer has stopped waiting.
  kCommitted = 3,
};

struct GateSlot {
  // The generation, shifted left by 8, and a SlotState. Whoever reads the rest checks afterwards
  // that this hasn't changed.
  std::atomic<std::uint64_t> stamp;
  std::atomic<std::int64_t> first_step;
  std::atomic<std::int64_t> last_step;
  Gate gate;
};

inline constexpr std::size_t kGateSlots = 4;

// At kGateOffset.
struct GateBoard {
  GateSlot slots[kGateSlots];
};
static_assert(kGateOffset + sizeof(GateBoard) <= kRingDataOffset);

inline GateBoard& BoardOf(RingHeader& header) {
  return *reinterpret_cast<GateBoard*>(reinterpret_cast<char*>(&header) + kGateOffset);
}

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_ABI_GATE_H_
