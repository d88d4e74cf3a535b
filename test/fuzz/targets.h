// Declares the fuzz targets. Each one aborts if the code that it tests breaks a promise.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace tensortap::testing {

struct FuzzTarget {
  bool (*run)(std::string_view input);  // This returns whether the input was accepted as valid.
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
