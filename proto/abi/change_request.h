// Lets a trainer ask its link for another config: the same one with another dump path, or its file
// read again. Only the trainer and its link use this part of the shared memory.
//
// The trainer fills in the request and raises `asked`. The link has the daemon put new gates on the
// board, fills in the answer, and sets `answered` to the same number. Both numbers are futexes.
// While they differ, the trainer may not touch the other fields.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "proto/abi/gate.h"
#include "proto/abi/last_start.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

struct ChangeRequest {
  std::atomic<std::uint32_t> asked;
  std::atomic<std::uint32_t> answered;

  bool rereads_file;
  FixedText<kMaxDumpPathBytes> dump_path;  // If this is empty, the path stays as the config has it.

  bool is_refused;
  // This is the reason for a refusal, or else the config's warnings, one on each line.
  FixedText<std::size_t{16} << 10> message;
};

inline constexpr std::size_t kChangeRequestOffset = std::size_t{32} << 10;
static_assert(kLastStartOffset + sizeof(LastStart) <= kChangeRequestOffset &&
              kChangeRequestOffset + sizeof(ChangeRequest) <= kGateOffset);

inline ChangeRequest& ChangeRequestOf(RingHeader& header) {
  return *reinterpret_cast<ChangeRequest*>(reinterpret_cast<char*>(&header) + kChangeRequestOffset);
}

}  // namespace tensortap
