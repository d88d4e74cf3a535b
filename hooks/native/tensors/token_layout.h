// Finds the axes of a tensor that number a pass's sequences and tokens.
#pragma once

#include <cstdint>
#include <optional>

#include "client/stats/row_sketch_format.h"
#include "client/tensortap.h"

namespace tensortap {

// Describes the token ids that a model was called with.
struct TokenLayout {
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
  std::int64_t kept = 1;  // A head may compute only this many of each sequence's last tokens.
  bool is_tokens_first = false;
};

// The result has 1 or `batch` sequences of `tokens` or `kept` rows each, and no data. There is none
// if the tensor has no row for each token, or if its shape can be read in two ways.
std::optional<RowsView> FindTokenRows(const TokenLayout& layout, const tt_tensor& tensor);

}  // namespace tensortap
