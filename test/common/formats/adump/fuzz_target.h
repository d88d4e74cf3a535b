// This is the decoder's fuzz target. It aborts if the decoder contradicts itself.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensortap::testing {

// Takes `input` as a name, as the device's statistics, as a file, and as a header alone. Returns
// how many tensors it decoded.
int DecodeEveryWay(std::string_view input);

// Returns a valid input of each kind.
std::vector<std::string> FuzzSeeds();

}  // namespace tensortap::testing
