#include "common/formats/adump/logical_form.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/adump/data_types.h"
#include "common/formats/adump/tiled_formats.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::adump {
namespace {

constexpr std::int64_t kMaxElements = 8 * kMaxTensorBytes;

bool IsKnown(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; });
}

// Returns the number of elements, or nothing if a dimension is unknown or no tensor could be that
// large.
std::optional<std::int64_t> CountOf(const Shape& shape) {
  if (!IsKnown(shape)) return std::nullopt;
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size > kMaxElements / count) return std::nullopt;
    count *= size;
  }
  return count;
}

// Allocators round a size up to 32 or 512 bytes, and the graph engine adds 32.
bool IsSizeFor(std::uint64_t size, std::int64_t count, int bits) {
  const std::uint64_t needed = ((count * bits) + 7) / 8;
  const auto rounded = [](std::uint64_t bytes, std::uint64_t unit) {
    return (bytes + unit - 1) / unit * unit;
  };
  return size == needed || size == rounded(needed, 32) || size == rounded(needed + 32, 32) ||
         size == rounded(needed, 512) || size == rounded(needed + 32, 512);
}

void AddNote(std::string_view note, Tensor& tensor) {
  absl::StrAppend(&tensor.note, tensor.note.empty() ? "" : "; ", note);
}

void SetDense(const Shape& shape, std::int64_t count, Tensor& tensor) {
  tensor.shape = shape;
  tensor.element_count = count;
  if (count > 0) tensor.layout = Layout::RowMajor(shape);
}

// Returns the format that msprobe names for a tensor that has its original shape.
std::int32_t HostFormat(const Shape& shape) {
  return shape.size() == 4 ? wire::FORMAT_NCHW : wire::FORMAT_ND;
}

void FindPlainForm(const Original& original, Tensor& tensor) {
  const std::optional<std::int64_t> count = CountOf(original.shape);
  if (original.shape.empty() || !count) return;
  if (*count != tensor.element_count) {
    AddNote(absl::StrCat("kept as stored: the original shape ", ShapeText(original.shape),
                         " has another number of elements"),
            tensor);
  } else if (original.shape.size() != tensor.shape.size()) {
    SetDense(original.shape, *count, tensor);
    tensor.format = HostFormat(tensor.shape);
  } else if (!HasOwnAxisOrder(tensor.format)) {
    tensor.format = HostFormat(tensor.shape);
  }
}

// Gives the tensor its original shape and returns "", or returns why it must stay as it is stored.
std::string Untile(const Original& original, Tensor& tensor) {
  if (!IsTiled(tensor.format)) return "the layout of this format is not known";
  if (original.shape.empty()) return "the header has no original shape";
  if (!IsKnown(original.shape)) return "the original shape has an unknown dimension";
  const std::int64_t count = CountOf(original.shape).value_or(kMaxElements + 1);
  std::optional<TiledLayout> found;
  if (count == 0 && tensor.element_count == 0) {
    found.emplace();
  } else if (count > 0 && count <= tensor.element_count) {
    found = FindTiledLayout({.format = tensor.format,
                             .stored = tensor.stored_shape,
                             .original = original.shape,
                             .groups = original.groups,
                             .original_format = original.format});
  }
  if (!found) {
    return absl::StrCat("tiling the original shape ", ShapeText(original.shape),
                        original.groups > 1 ? absl::StrCat(" in ", original.groups, " groups") : "",
                        " doesn't give the stored one");
  }
  tensor.shape = original.shape;
  tensor.element_count = count;
  tensor.layout = std::move(found->layout);
  tensor.format = found->in_original_format ? original.format : HostFormat(tensor.shape);
  return "";
}

}  // namespace

absl::Status FindLogicalForm(const Original& original, Tensor& tensor) {
  tensor.type = ValueType(tensor.data_type);
  tensor.format = tensor.stored_format;
  tensor.shape = tensor.stored_shape;
  if (tensor.type == ElementType::kUnknown) {
    AddNote("kept raw: the elements of this type can't be decoded", tensor);
    return absl::OkStatus();
  }
  const int bits = StoredBits(tensor.data_type);
  const bool is_plain = IsPlain(tensor.format) ||
                        (tensor.format == wire::FORMAT_FRACTAL_NZ && tensor.shape.size() == 1);
  const auto fits = [&](const Shape& shape) {
    const std::optional<std::int64_t> count = CountOf(shape);
    return count && (tensor.size == 0 || IsSizeFor(tensor.size, *count, bits));
  };
  const bool lacks_shape = !IsKnown(tensor.shape) || (tensor.shape.empty() && !fits(tensor.shape));
  if (lacks_shape && is_plain && !original.shape.empty() && fits(original.shape)) {
    tensor.shape = original.shape;
  } else if (lacks_shape) {
    const auto count = static_cast<std::int64_t>(8 * tensor.size / bits);
    SetDense({count}, count, tensor);
    tensor.may_hold_padding = true;
    AddNote("kept as stored, in one row that may hold padding: its shape is not known", tensor);
    return absl::OkStatus();
  } else if (!fits(tensor.shape)) {
    const std::optional<std::int64_t> count = CountOf(tensor.shape);
    return absl::DataLossError(
        absl::StrCat("has ", tensor.size, " bytes, but its shape ", ShapeText(tensor.shape), " of ",
                     DataTypeName(tensor.data_type), " takes ",
                     count ? absl::StrCat(((*count * bits) + 7) / 8) : "more than any tensor has"));
  }
  SetDense(tensor.shape, *CountOf(tensor.shape), tensor);
  if (tensor.size == 0 && tensor.element_count > 0) {
    tensor.has_payload = false;
    AddNote("the runtime dumped none of its bytes", tensor);
  }
  if (is_plain) {
    FindPlainForm(original, tensor);
  } else if (const std::string why = Untile(original, tensor); !why.empty()) {
    tensor.may_hold_padding =
        original.shape.empty() || CountOf(original.shape) != tensor.element_count;
    AddNote(absl::StrCat("kept as stored", tensor.may_hold_padding ? ", with any padding: " : ": ",
                         why),
            tensor);
  }
  return absl::OkStatus();
}

}  // namespace tensortap::adump
