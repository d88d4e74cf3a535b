// Checks a rank's folder against its manifest and checksums. It changes nothing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/files/folder.h"

namespace tensortap {

struct StepVerdict {
  // The states are ordered from the best to the worst.
  enum class State : std::uint8_t {
    kWhole,
    kIncomplete,  // The files are valid, and the manifest says what they lack.
    kOpen,        // A daemon is writing the step.
    kUnrecovered,
    kDamaged,
  };

  State state = State::kWhole;
  std::vector<std::string> findings;
  std::uint64_t records = 0;
  std::vector<std::int64_t> unwritten_steps;  // These earlier steps are missing, says the manifest.
};

StepVerdict VerifyStep(const Folder& folder);

}  // namespace tensortap
