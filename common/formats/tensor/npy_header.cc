#include "common/formats/tensor/npy_header.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "re2/re2.h"

namespace tensortap {
namespace {

using enum ElementType;
using TypeCode = std::pair<ElementType, std::string_view>;

constexpr TypeCode kTypeCodes[] = {
    {kBool, "b1"},    {kInt8, "i1"},    {kInt16, "i2"},     {kInt32, "i4"},      {kInt64, "i8"},
    {kUint8, "u1"},   {kUint16, "u2"},  {kUint32, "u4"},    {kUint64, "u8"},     {kFloat16, "f2"},
    {kFloat32, "f4"}, {kFloat64, "f8"}, {kComplex64, "c8"}, {kComplex128, "c16"}};

// The magic string is followed by two bytes of version, and then by the length of the fields.
constexpr std::size_t kLengthOffset = kNpyMagic.size() + 2;
constexpr std::size_t kMaxShownBytes = 120;

// Fills in `header` from the Python dictionary in `fields`. Returns false if it is malformed.
bool ParseFields(std::string_view fields, NpyHeader& header) {
  static constexpr LazyRE2 kType = {R"('descr':\s*'[<|=]?(\w+)')", RE2::Latin1};
  static constexpr LazyRE2 kOrder = {R"('fortran_order':\s*(True|False))", RE2::Latin1};
  static constexpr LazyRE2 kShape = {R"('shape':\s*\(([\d, ]*)\))", RE2::Latin1};
  std::string_view code;
  std::string_view order;
  std::string_view shape;
  if (!RE2::PartialMatch(fields, *kType, &code) || !RE2::PartialMatch(fields, *kOrder, &order) ||
      !RE2::PartialMatch(fields, *kShape, &shape)) {
    return false;
  }
  const auto* const type = std::ranges::find(kTypeCodes, code, &TypeCode::second);
  if (type == std::end(kTypeCodes)) return false;
  TensorLayout& layout = header.layout;
  layout.type = type->first;
  header.is_column_major = order == "True";
  for (const std::string_view size : absl::StrSplit(shape, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &layout.shape.emplace_back())) return false;
  }
  const std::size_t rank = layout.shape.size();
  layout.strides.resize(rank);
  std::int64_t count = std::ranges::count(layout.shape, 0) == 0 ? 1 : 0;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = header.is_column_major ? i : rank - 1 - i;
    layout.strides[axis] = count;
    if (__builtin_mul_overflow(count, layout.shape[axis], &count)) return false;
  }
  return rank <= kMaxTensorRank &&
         !__builtin_mul_overflow(count, ElementSize(layout.type), &header.element_bytes);
}

}  // namespace

std::string FormatNpyHeader(ElementType type, std::span<const std::int64_t> shape) {
  constexpr std::size_t kAlignment = 64;
  const auto* const code = std::ranges::find(kTypeCodes, type, &TypeCode::first);
  std::string fields = absl::StrCat(
      "{'descr': '", ElementSize(type) == 1 ? "|" : "<",
      code == std::end(kTypeCodes) ? "" : code->second, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  const std::size_t used = kLengthOffset + sizeof(std::uint16_t) + fields.size();
  fields.append(kAlignment - 1 - (used % kAlignment), ' ');
  fields += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(fields.size() & 0xff),
                                          static_cast<char>(fields.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, fields);
}

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view file_start) {
  std::uint32_t length = 0;
  if (file_start.size() < kLengthOffset + sizeof length || !file_start.starts_with(kNpyMagic)) {
    return absl::DataLossError("it doesn't begin as a .npy file does");
  }
  // Version 1 of the format gives the length in two bytes, and later versions give it in four.
  const std::size_t length_bytes = file_start[kNpyMagic.size()] == 1 ? 2 : 4;
  std::memcpy(&length, &file_start[kLengthOffset], length_bytes);
  NpyHeader header;
  header.header_bytes = kLengthOffset + length_bytes + std::uint64_t{length};
  if (header.header_bytes > std::min<std::uint64_t>(file_start.size(), kMaxNpyHeaderBytes)) {
    return absl::DataLossError("its header is cut short or too long");
  }
  const std::string_view fields = file_start.substr(kLengthOffset + length_bytes, length);
  if (!ParseFields(fields, header)) {
    return absl::DataLossError(absl::StrCat("its header is not that of a plain array of numbers: ",
                                            EscapeControls(Abbreviated(fields, kMaxShownBytes))));
  }
  return header;
}

}  // namespace tensortap
