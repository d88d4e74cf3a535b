// Fuzz targets. Each aborts if the code under it breaks a promise.
#ifndef TENSORTAP_TEST_FUZZ_TARGETS_H_
#define TENSORTAP_TEST_FUZZ_TARGETS_H_

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap::testing {

struct FuzzTarget {
  bool (*run)(std::string_view input);  // Returns whether the input was taken as sound.
  std::vector<std::string> (*seeds)();
};

FuzzTarget ConfigTarget();
FuzzTarget JournalTarget();
FuzzTarget RingTarget();

inline void Insist(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "Broken: %s\n", promise);
  std::abort();
}

}  // namespace tensortap::testing

#endif  // TENSORTAP_TEST_FUZZ_TARGETS_H_
