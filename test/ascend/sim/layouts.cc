#include "test/ascend/sim/layouts.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "test/ascend/sim/array.h"
#include "test/ascend/sim/elements.h"

namespace aclsim {
namespace {

constexpr int64_t kTile = 16;

int64_t Blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }

// A 4-D tensor has d = 1.
struct Volume {
  int64_t n, c, d, h, w;
};

Volume VolumeOf(const Array& array, size_t rank) {
  const Shape& shape = array.shape();
  if (shape.size() != rank) {
    throw std::invalid_argument("this format needs " + std::to_string(rank) + " dimensions");
  }
  return {shape[0], shape[1], rank == 5 ? shape[2] : 1, shape[rank - 2], shape[rank - 1]};
}

// (outer, size, inner) to (outer, size, size, inner), with padding off the diagonal.
Array Diagonal(const Array& array, int64_t outer, int64_t size, int64_t inner) {
  return array.Reshape({outer, size, 1, inner})
      .Resize({outer, size, size + 1, inner})
      .Reshape({outer, size * (size + 1), inner})
      .Resize({outer, size * size, inner})
      .Reshape({outer, size, size, inner});
}

// To (N, C1, K, D, H * W), where N is padded to `rows`.
Array SplitChannels(const Array& array, const Volume& v, int64_t rows, int64_t k) {
  const int64_t c1 = Blocks(v.c, k);
  return array.Reshape({v.n, v.c, v.d, v.h * v.w})
      .Resize({rows, c1 * k, v.d, v.h * v.w})
      .Reshape({rows, c1, k, v.d, v.h * v.w});
}

Array ChannelBlocks(const Array& array, size_t rank, int64_t k) {
  const Volume v = VolumeOf(array, rank);
  Shape stored = {v.n, Blocks(v.c, k), v.h, v.w, k};
  if (rank == 5) stored.insert(stored.begin() + 1, v.d);
  return SplitChannels(array, v, v.n, k).Transpose({0, 3, 1, 4, 2}).Reshape(stored);
}

Array FractalZ(const Array& array, size_t rank, int64_t k) {
  const Volume v = VolumeOf(array, rank);
  const int64_t n1 = Blocks(v.n, kTile);
  return SplitChannels(array, v, n1 * kTile, k)
      .Transpose({3, 1, 4, 0, 2})
      .Reshape({v.d * Blocks(v.c, k) * v.h * v.w, n1, kTile, k});
}

// Each run of `merged` groups becomes one block-diagonal filter.
Array GroupedFractalZ(const Array& array, int64_t groups, int64_t k) {
  const Volume v = VolumeOf(array, 4);
  const int64_t m = v.n / groups;
  const int64_t area = v.h * v.w;
  const Array by_group = array.Reshape({groups, m * v.c * area});
  const int64_t merged = std::min(groups, std::lcm(std::lcm(v.c, k) / v.c, std::lcm(m, kTile) / m));
  const int64_t runs = Blocks(groups, merged);
  const int64_t c1 = Blocks(merged * v.c, k);
  const int64_t n1 = Blocks(merged * m, kTile);
  return Diagonal(by_group.Resize({runs * merged, m * v.c * area}), runs, merged, m * v.c * area)
      .Reshape({runs, merged, merged, m, v.c, area})
      .Transpose({0, 1, 3, 2, 4, 5})
      .Reshape({runs, merged * m, merged * v.c, area})
      .Resize({runs, n1 * kTile, c1 * k, area})
      .Reshape({runs, n1 * kTile, c1, k, area})
      .Transpose({0, 2, 4, 1, 3})
      .Reshape({runs * c1 * area, n1, kTile, k});
}

Array FractalZC04(const Array& array) {
  const Volume v = VolumeOf(array, 4);
  if (v.c > 4) throw std::invalid_argument("FRACTAL_Z_C04 holds at most 4 channels");
  const int64_t columns = Blocks(4 * v.h * v.w, kTile);
  const int64_t n1 = Blocks(v.n, kTile);
  return array.Resize({v.n, 4, v.h, v.w})
      .Transpose({0, 2, 3, 1})
      .Reshape({v.n, 4 * v.h * v.w})
      .Resize({n1 * kTile, columns * kTile})
      .Reshape({n1, kTile, columns, kTile})
      .Transpose({2, 0, 1, 3});
}

Array DiagonalChannels(const Array& array, int64_t k) {
  const Volume v = VolumeOf(array, 4);
  const int64_t c1 = Blocks(v.c, k);
  const Array blocks = SplitChannels(array, v, v.n, k).Transpose({1, 3, 4, 0, 2});
  return Diagonal(blocks, c1 * v.h * v.w * v.n, k, 1).Reshape({c1, v.h, v.w, v.n, k, k});
}

Array MatrixTiles(const Array& array, int64_t k, bool by_column) {
  Shape batch = array.shape();
  while (batch.size() < 2) batch.insert(batch.begin(), 1);
  const int64_t rows = batch[batch.size() - 2];
  const int64_t columns = batch.back();
  batch.resize(batch.size() - 2);
  const int64_t count = ElementCount(batch);
  const int64_t r1 = Blocks(rows, kTile);
  const int64_t q1 = Blocks(columns, k);
  const Array tiles = array.Reshape({count, rows, columns})
                          .Resize({count, r1 * kTile, q1 * k})
                          .Reshape({count, r1, kTile, q1, k});
  const Array ordered =
      by_column ? tiles.Transpose({0, 3, 1, 2, 4}) : tiles.Transpose({0, 1, 3, 2, 4});
  batch.insert(batch.end(), ordered.shape().begin() + 1, ordered.shape().end());
  return ordered.Reshape(batch);
}

int64_t BlockWidth(const Tensor& tensor) {
  if (tensor.c0 > 0) return tensor.c0;
  if (tensor.format == kNc1hwc0C04) return 4;
  if (tensor.format == kFractalNzC016) return 16;
  if (tensor.format == kFractalNzC032) return 32;
  const int64_t bits = ElementBits(tensor);
  return bits <= 4 ? 64 : bits <= 8 ? 32 : 16;
}

Array Arrange(const Tensor& tensor, char padding) {
  Array array(tensor.shape, tensor.element_bytes, tensor.elements, padding);
  const int64_t k = BlockWidth(tensor);
  switch (tensor.format) {
    case kNc1hwc0:
    case kNc1hwc0C04:
      return ChannelBlocks(array, 4, k);
    case kNdc1hwc0:
      return ChannelBlocks(array, 5, k);
    case kFractalZ:
      return tensor.groups > 1 ? GroupedFractalZ(array, tensor.groups, k) : FractalZ(array, 4, k);
    case kFractalZ3d:
      return FractalZ(array, 5, k);
    case kFractalZC04:
      return FractalZC04(array);
    case kC1hwncoc0:
      return DiagonalChannels(array, k);
    case kFractalNz:
    case kFractalNzC016:
    case kFractalNzC032:
      return MatrixTiles(array, k, /*by_column=*/true);
    case kFractalZz:
      return MatrixTiles(array, k, /*by_column=*/false);
    default:
      return array;
  }
}

// Whether the first logical axis is also the first stored one, and its slices are whole bytes.
bool CanRepeat(const Tensor& tensor, const Array& stored) {
  if (tensor.shape.empty() || ElementCount(stored.shape()) * ElementBits(tensor) % 8) return false;
  const int format = tensor.format;
  if (format == kNc1hwc0 || format == kNc1hwc0C04 || format == kNdc1hwc0) return true;
  return BaseFormat(format) == format || (BaseFormat(format) == kNd && tensor.shape.size() > 2);
}

}  // namespace

StoredTensor Store(const Tensor& tensor, char padding) {
  const Array array = Arrange(tensor, padding);
  StoredTensor stored{array.shape(), tensor.shape, Pack(array.bytes(), ElementBits(tensor))};
  if (tensor.repeat != 1) {
    if (!CanRepeat(tensor, array)) throw std::invalid_argument("this tensor can't be repeated");
    stored.shape[0] *= tensor.repeat;
    stored.original_shape[0] *= tensor.repeat;
  }
  return stored;
}

int BaseFormat(int format) {
  switch (format) {
    case kNc1hwc0:
    case kNc1hwc0C04:
    case kFractalZ:
    case kFractalZC04:
    case kC1hwncoc0:
      return kNchw;
    case kNdc1hwc0:
    case kFractalZ3d:
      return kNcdhw;
    case kFractalNz:
    case kFractalNzC016:
    case kFractalNzC032:
    case kFractalZz:
      return kNd;
    default:
      return format;
  }
}

}  // namespace aclsim
