// The transpose that checksums spend their time in: float32 tensors with channels last.
#ifndef TENSORTAP_CLIENT_STATS_WIDE_TRANSPOSE_H_
#define TENSORTAP_CLIENT_STATS_WIDE_TRANSPOSE_H_

#include <cstddef>

#include "client/stats/matrix_copy.h"

namespace tensortap::stats {

// Like CopyMatrix, for contiguous columns of four-byte elements. False, having done nothing, if the
// processor lacks AVX2 or the matrix is too small for it.
bool TransposeWide(const Matrix& matrix, std::byte* out);

}  // namespace tensortap::stats

#endif  // TENSORTAP_CLIENT_STATS_WIDE_TRANSPOSE_H_
