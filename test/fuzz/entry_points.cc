// These are libFuzzer's entry points. They run the target that FUZZ_TARGET names.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

#include "test/fuzz/targets.h"

#ifndef FUZZ_TARGET
#define FUZZ_TARGET RingTarget
#endif

// Puts the seeds in the folder that the script names.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("TENSORTAP_FUZZ_CORPUS");
  if (corpus == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : tensortap::testing::FUZZ_TARGET().seeds()) {
    std::ofstream(std::string(corpus) + "/seed" + std::to_string(number++)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tensortap::testing::FUZZ_TARGET().run({reinterpret_cast<const char*>(data), size});
  return 0;
}
