// This is the decoder's fuzz target. It aborts if the decoder contradicts itself.
#ifndef TENSORTAP_TEST_COMMON_FORMATS_ADUMP_FUZZ_TARGET_H_
#define TENSORTAP_TEST_COMMON_FORMATS_ADUMP_FUZZ_TARGET_H_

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

#endif  // TENSORTAP_TEST_COMMON_FORMATS_ADUMP_FUZZ_TARGET_H_
