#include "common/formats/adump/tiled_formats.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::adump {
namespace {

using Axis = Layout::Axis;
using enum wire::Format;

constexpr std::int64_t kFiltersInTile = 16;
constexpr std::int64_t kMaxTile = 1024;  // Keeps products of sizes far from overflowing.

std::int64_t Tiles(std::int64_t size, std::int64_t tile) { return (size + tile - 1) / tile; }

bool IsNz(std::int32_t format) {
  return format == FORMAT_FRACTAL_NZ || format == FORMAT_FRACTAL_NZ_C0_16 ||
         format == FORMAT_FRACTAL_NZ_C0_32;
}

bool HasDepth(std::int32_t format) {
  return format == FORMAT_NDC1HWC0 || format == FORMAT_FRACTAL_Z_3D;
}

// Returns the letters of the format's axes. The result is empty if the format names no order, or
// that of NCHW or NCDHW.
std::string_view OwnAxisOrder(std::int32_t format) {
  constexpr wire::Format kOrders[] = {FORMAT_NHWC,  FORMAT_HWCN,  FORMAT_CHWN, FORMAT_NDHWC,
                                      FORMAT_DHWCN, FORMAT_DHWNC, FORMAT_CN};
  if (std::ranges::count(kOrders, format) == 0) return "";
  return absl::StripPrefix(wire::Format_Name(format), "FORMAT_");
}

// FRACTAL_NZ and FRACTAL_ZZ tile the last two axes. A vector is one row.
std::optional<Layout> MatrixLayout(const Tiling& tiling) {
  const Shape& stored = tiling.stored;
  const Shape& original = tiling.original;
  if (stored.size() < 4) return std::nullopt;
  const bool is_vector = original.size() == 1;
  const Shape batch(original.begin(), original.end() - (is_vector ? 1 : 2));
  const auto tiles = stored.end() - 4;
  const std::int64_t tile_rows = tiles[2];
  const std::int64_t k = tiles[3];
  const std::int64_t down = Tiles(is_vector ? 1 : original[batch.size()], tile_rows);
  const std::int64_t across = Tiles(original.back(), k);
  const bool is_nz = IsNz(tiling.format);
  const auto product = [](auto first, auto last) {
    return std::reduce(first, last, std::int64_t{1}, std::multiplies());
  };
  if (tiles[0] != (is_nz ? across : down) || tiles[1] != (is_nz ? down : across) ||
      product(stored.begin(), tiles) != product(batch.begin(), batch.end())) {
    return std::nullopt;
  }
  const std::int64_t tile = tile_rows * k;
  std::vector<Axis> axes;
  for (const std::int64_t stride : RowMajorStrides(batch)) {
    axes.push_back({.stride = stride * down * across * tile});
  }
  if (!is_vector) axes.push_back(is_nz ? Axis{k} : Axis{k, tile_rows, across * tile});
  axes.push_back({1, k, is_nz ? down * tile : tile});
  return Layout(std::move(axes));
}

// Lays out an image or a filter whose axes have the letters in `order`. An axis that is left out
// has one index.
class ImageTiling {
 public:
  ImageTiling(const Tiling& tiling, std::string_view order)
      : tiling_(tiling),
        order_(order),
        n_(Size('N')),
        c_(Size('C')),
        d_(Size('D')),
        h_(Size('H')),
        w_(Size('W')),
        k_(tiling.stored.back()) {}

  [[nodiscard]] std::optional<Layout> Find() const {
    if (tiling_.format == FORMAT_FRACTAL_Z && tiling_.groups > 1) return GroupedFilters();
    switch (tiling_.format) {
      case FORMAT_NC1HWC0:
      case FORMAT_NC1HWC0_C04:
      case FORMAT_NDC1HWC0:
        return Images();
      case FORMAT_C1HWNCoC0:
        return DiagonalFilters();
      case FORMAT_FRACTAL_Z_C04:
        return tiling_.groups > 1 ? std::nullopt : FourChannelFilters();
      default:
        return tiling_.groups > 1 ? std::nullopt : Filters();
    }
  }

 private:
  struct Axes {
    Axis n;
    Axis c;
    Axis d;
    Axis h;
    Axis w;
  };

  [[nodiscard]] int Position(char letter) const { return static_cast<int>(order_.find(letter)); }

  [[nodiscard]] std::int64_t Size(char letter) const {
    return Position(letter) < 0 ? 1 : tiling_.original[Position(letter)];
  }

  [[nodiscard]] Layout::FilterAxes FilterPositions() const {
    return {.n = Position('N'), .c = Position('C'), .h = Position('H'), .w = Position('W')};
  }

  [[nodiscard]] std::vector<Axis> InOrder(const Axes& axes) const {
    const Axis named[] = {axes.n, axes.c, axes.d, axes.h, axes.w};
    std::vector<Axis> ordered;
    for (const char letter : order_)
      ordered.push_back(named[std::string_view("NCDHW").find(letter)]);
    return ordered;
  }

  // Returns the axes of C1·H·W pixels that lie `pixel` elements apart.
  [[nodiscard]] Axes Planes(std::int64_t c1, std::int64_t pixel, std::int64_t n_stride) const {
    const std::int64_t plane = h_ * w_ * pixel;
    return {
        .n = {n_stride}, .c = {1, k_, plane}, .d = {c1 * plane}, .h = {w_ * pixel}, .w = {pixel}};
  }

  [[nodiscard]] std::optional<Layout> Images() const {
    const std::int64_t c1 = Tiles(c_, k_);
    const Shape expected =
        HasDepth(tiling_.format) ? Shape{n_, d_, c1, h_, w_, k_} : Shape{n_, c1, h_, w_, k_};
    if (tiling_.stored != expected) return std::nullopt;
    return Layout(InOrder(Planes(c1, k_, d_ * c1 * h_ * w_ * k_)));
  }

  [[nodiscard]] std::optional<Layout> Filters() const {
    const std::int64_t c1 = Tiles(c_, k_);
    const std::int64_t n1 = Tiles(n_, kFiltersInTile);
    if (tiling_.stored != Shape{d_ * c1 * h_ * w_, n1, kFiltersInTile, k_}) return std::nullopt;
    return Layout(InOrder(Planes(c1, n1 * kFiltersInTile * k_, k_)));
  }

  [[nodiscard]] std::optional<Layout> GroupedFilters() const {
    const std::int64_t groups = tiling_.groups;
    if (n_ % groups != 0) return std::nullopt;
    const std::int64_t filters = n_ / groups;
    const std::int64_t merged = std::min(
        groups,
        std::lcm(k_ / std::gcd(c_, k_), kFiltersInTile / std::gcd(filters, kFiltersInTile)));
    const std::int64_t c1 = Tiles(merged * c_, k_);
    const std::int64_t n1 = Tiles(merged * filters, kFiltersInTile);
    if (tiling_.stored != Shape{Tiles(groups, merged) * c1 * h_ * w_, n1, kFiltersInTile, k_}) {
      return std::nullopt;
    }
    const std::int64_t pixel = n1 * kFiltersInTile * k_;
    return Layout(InOrder(Planes(c1, pixel, k_)), Layout::Groups{.axes = FilterPositions(),
                                                                 .filters = filters,
                                                                 .channels = c_,
                                                                 .merged = merged,
                                                                 .stride = c1 * h_ * w_ * pixel});
  }

  [[nodiscard]] std::optional<Layout> FourChannelFilters() const {
    constexpr std::int64_t kChannels = 4;
    constexpr std::int64_t kRow = 16;
    constexpr std::int64_t kPixels = kRow / kChannels;
    const std::int64_t n1 = Tiles(n_, kFiltersInTile);
    if (c_ > kChannels ||
        tiling_.stored != Shape{Tiles(h_ * w_, kPixels), n1, kFiltersInTile, kRow}) {
      return std::nullopt;
    }
    const Axis pixels = {kChannels, kPixels, n1 * kFiltersInTile * kRow};
    return Layout(InOrder({.n = {kRow}, .c = {1}, .d = {}, .h = {}, .w = pixels}), std::nullopt,
                  Layout::Pixels{.axes = FilterPositions(), .width = w_});
  }

  [[nodiscard]] std::optional<Layout> DiagonalFilters() const {
    const std::int64_t c1 = Tiles(c_, k_);
    if (tiling_.stored != Shape{c1, h_, w_, n_, k_, k_}) return std::nullopt;
    Axes axes = Planes(c1, n_ * k_ * k_, k_ * k_);
    axes.c.stride = k_ + 1;
    return Layout(InOrder(axes));
  }

  const Tiling& tiling_;
  std::string_view order_;
  std::int64_t n_;
  std::int64_t c_;
  std::int64_t d_;
  std::int64_t h_;
  std::int64_t w_;
  std::int64_t k_;
};

// The header seldom gives the order of the axes, so this order is assumed and then checked.
std::string_view UsualAxisOrder(const Tiling& tiling) {
  const std::size_t rank = tiling.original.size();
  if (HasDepth(tiling.format)) return "NCDHW";
  // For a tensor such as a bias or a batch norm's scale, the frameworks put the first axis at C.
  if (tiling.format == FORMAT_NC1HWC0 && rank < 4) return std::string_view("CHW").substr(0, rank);
  return "NCHW";
}

}  // namespace

bool IsTiled(std::int32_t format) {
  constexpr std::int32_t kOthers[] = {FORMAT_NC1HWC0,       FORMAT_NC1HWC0_C04, FORMAT_FRACTAL_Z,
                                      FORMAT_FRACTAL_Z_C04, FORMAT_C1HWNCoC0,   FORMAT_FRACTAL_ZZ};
  return IsNz(format) || HasDepth(format) || std::ranges::count(kOthers, format) > 0;
}

bool IsPlain(std::int32_t format) {
  // ALL, NULL and RESERVED stand for no format in particular.
  constexpr std::int32_t kOthers[] = {FORMAT_NCHW, FORMAT_ND,   FORMAT_NCDHW,
                                      FORMAT_NC,   FORMAT_NCL,  FORMAT_MD,
                                      FORMAT_ALL,  FORMAT_NULL, FORMAT_RESERVED};
  return HasOwnAxisOrder(format) || std::ranges::count(kOthers, format) > 0;
}

bool HasOwnAxisOrder(std::int32_t format) { return !OwnAxisOrder(format).empty(); }

std::optional<TiledLayout> FindTiledLayout(const Tiling& tiling) {
  if (tiling.stored.empty() || tiling.original.empty() || tiling.stored.back() > kMaxTile) {
    return std::nullopt;
  }
  const std::size_t rank = tiling.original.size();
  const std::string_view own = OwnAxisOrder(tiling.original_format);
  if (IsNz(tiling.format) || tiling.format == FORMAT_FRACTAL_ZZ) {
    std::optional<Layout> layout = MatrixLayout(tiling);
    if (!layout) return std::nullopt;
    return TiledLayout{.layout = *std::move(layout), .in_original_format = own.size() == rank};
  }
  if (own.size() == rank && rank == (HasDepth(tiling.format) ? 5 : 4)) {
    if (std::optional<Layout> layout = ImageTiling(tiling, own).Find()) {
      return TiledLayout{.layout = *std::move(layout), .in_original_format = true};
    }
  }
  const std::string_view usual = UsualAxisOrder(tiling);
  if (usual.size() != rank) return std::nullopt;
  std::optional<Layout> layout = ImageTiling(tiling, usual).Find();
  if (!layout) return std::nullopt;
  return TiledLayout{.layout = *std::move(layout)};
}

}  // namespace tensortap::adump
