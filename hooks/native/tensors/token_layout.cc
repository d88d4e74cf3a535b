#include "hooks/native/tensors/token_layout.h"

#include <algorithm>
#include <span>

namespace tensortap {
namespace {

constexpr int kNoAxis = -1;
// The CUDA kernel counts a row's columns and a launch's blocks in 32 bits.
constexpr std::int64_t kMaxCount = std::int64_t{1} << 30;

// Every other axis numbers the columns. There is no view if those axes need more than two strides.
std::optional<RowsView> ViewOf(const tt_tensor& tensor, int batch_axis, int token_axis) {
  RowsView view{.data = nullptr,
                .type = static_cast<ElementType>(tensor.element_type),
                .shape = {1, 1, 1, 1},
                .strides = {0, 0, 0, 1}};
  int filled = 3;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const std::int64_t size = tensor.shape[axis];
    const std::int64_t stride = tensor.strides[axis];
    int place = filled;
    if (axis == batch_axis || axis == token_axis) {
      place = axis == batch_axis ? 0 : 1;
    } else if (size == 1) {
      continue;
    } else if (view.shape[filled] > 1 && stride != view.shape[filled] * view.strides[filled]) {
      place = --filled;
      if (filled < 2) return std::nullopt;
    }
    if (view.shape[place] == 1) view.strides[place] = stride;
    view.shape[place] *= size;
  }
  return view.width() < kMaxCount && view.rows() < kMaxCount ? std::optional(view) : std::nullopt;
}

std::optional<RowsView> Unflattened(const TokenLayout& layout, std::optional<RowsView> view) {
  if (!view) return view;
  const std::int64_t stride = view->strides[1];
  view->shape[0] = layout.batch;
  view->shape[1] = layout.tokens;
  view->strides[0] = layout.is_tokens_first ? stride : stride * layout.tokens;
  view->strides[1] = layout.is_tokens_first ? stride * layout.batch : stride;
  return view;
}

// Tries [batch, tokens, ...] and [tokens, batch, ...], and prefers the order of the ids.
std::optional<RowsView> WithLeadingAxes(const TokenLayout& layout, std::int64_t batch,
                                        std::int64_t tokens, const tt_tensor& tensor) {
  const int preferred = layout.is_tokens_first ? 1 : 0;
  for (const int axis : {preferred, 1 - preferred}) {
    if (tensor.rank > 2 && tensor.shape[axis] == batch && tensor.shape[1 - axis] == tokens) {
      return ViewOf(tensor, axis, 1 - axis);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<RowsView> FindTokenRows(const TokenLayout& layout, const tt_tensor& tensor) {
  const std::span shape(tensor.shape, tensor.rank);
  const std::int64_t all = layout.batch * layout.tokens;
  if (shape.size() < 2 || std::ranges::count(shape, 0) != 0) return std::nullopt;
  if (shape.size() == 4 && shape[0] == layout.batch && shape[2] == layout.tokens) {
    // The axes are the batch, the heads, the tokens and the channels, unless the counts coincide.
    if (shape[1] == layout.tokens && layout.tokens > 1) return std::nullopt;
    return ViewOf(tensor, 0, 2);
  }
  if (auto view = WithLeadingAxes(layout, layout.batch, layout.tokens, tensor)) return view;
  if (shape[0] == all) return Unflattened(layout, ViewOf(tensor, kNoAxis, 0));
  if (auto view = WithLeadingAxes(layout, 1, all, tensor)) return Unflattened(layout, view);
  // An embedding of the positions may be shared by all the sequences.
  if (auto view = WithLeadingAxes(layout, 1, layout.tokens, tensor)) return view;
  if (auto view = WithLeadingAxes(layout, layout.batch, layout.kept, tensor)) return view;
  if (shape.size() > 2 || layout.batch == layout.tokens) return std::nullopt;
  if (shape[0] == layout.tokens) return ViewOf(tensor, kNoAxis, 0);
  return shape[0] == layout.batch ? ViewOf(tensor, 0, kNoAxis) : std::nullopt;
}

}  // namespace tensortap
