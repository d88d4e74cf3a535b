// Checks a rank's folder against its manifest and checksums. It changes nothing.
#ifndef TENSORTAP_COMMON_RECOVERY_VERIFY_STEP_H_
#define TENSORTAP_COMMON_RECOVERY_VERIFY_STEP_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/files/folder.h"

namespace tensortap {

struct StepVerdict {
  // From the best to the worst.
  enum class State : std::uint8_t {
    kWhole,
    kIncomplete,  // The files are sound, and the manifest says what they lack.
    kOpen,        // A daemon is writing it.
    kUnrecovered,
    kDamaged,
  };

  State state = State::kWhole;
  std::vector<std::string> findings;
  std::uint64_t records = 0;
  std::vector<std::int64_t> unwritten_steps;  // Earlier ones, as its manifest lists them.
};

StepVerdict VerifyStep(const Folder& folder);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_RECOVERY_VERIFY_STEP_H_
