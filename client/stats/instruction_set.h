// Lists the instruction sets that the kernels are compiled for, and chooses among them at run time.
#pragma once

#include <cstdint>

namespace tensortap {

// Each set includes those before it.
enum class InstructionSet : std::uint8_t {
  kBaseline,  // This is SSE2 on x86-64, and NEON on aarch64.
  kAvx2,
  kAvx512,
};

// Returns the widest set that this processor runs. The call is thread-safe and cheap.
InstructionSet BestInstructionSet();

const char* InstructionSetName(InstructionSet set);

}  // namespace tensortap
