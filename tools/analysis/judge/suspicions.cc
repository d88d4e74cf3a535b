#include "tools/analysis/judge/suspicions.h"

#include <cmath>

namespace tensortap::analysis {

double Suspicion::excess() const {
  const bool has_size = distance.kind == Distance::Kind::kNumbers && !is_by_argument;
  return has_size && allowed > 0 ? distance.relative / allowed : INFINITY;
}

}  // namespace tensortap::analysis
