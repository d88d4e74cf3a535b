// The instruction sets that the kernels are compiled for, and the choice among them at run time.
#ifndef TENSORTAP_CLIENT_STATS_INSTRUCTION_SET_H_
#define TENSORTAP_CLIENT_STATS_INSTRUCTION_SET_H_

#include <cstdint>

namespace tensortap {

// Each includes those before it.
enum class InstructionSet : std::uint8_t {
  kBaseline,  // SSE2 on x86-64, NEON on aarch64.
  kAvx2,
  kAvx512,
};

// The widest that this processor runs. Thread-safe and cheap.
InstructionSet BestInstructionSet();

const char* InstructionSetName(InstructionSet set);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_STATS_INSTRUCTION_SET_H_
