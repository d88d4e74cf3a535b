#include "common/formats/adump/npy.h"

#include <cstddef>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/formats/adump/unpack.h"
#include "proto/adump/dump_data.pb.h"

namespace tensortap::adump {
namespace {

std::string_view KindOf(ElementType type) {
  if (type == ElementType::kBool) return "b";
  if (IsSignedInteger(type)) return "i";
  if (IsUnsignedInteger(type)) return "u";
  return IsComplex(type) ? "c" : "f";
}

}  // namespace

ElementType NumpyType(ElementType type) {
  using enum ElementType;
  if (type == kBfloat16 || type == kFloat8E4M3 || type == kFloat8E5M2) return kFloat32;
  return type == kComplex32 ? kComplex64 : type;
}

void WidenForNumpy(ElementType type, std::string_view elements, char* out) {
  auto stored = wire::DT_COMPLEX32;
  if (type == ElementType::kBfloat16) stored = wire::DT_BF16;
  if (type == ElementType::kFloat8E4M3) stored = wire::DT_FLOAT8_E4M3FN;
  if (type == ElementType::kFloat8E5M2) stored = wire::DT_FLOAT8_E5M2;
  Unpack(stored, elements, out);
}

std::string NpyHeader(ElementType type, const Shape& shape) {
  constexpr std::string_view kMagicAndVersion("\x93NUMPY\x01\x00", 8);
  constexpr std::size_t kLengthBytes = 2;
  constexpr std::size_t kAlignment = 64;
  const std::size_t size = ElementSize(type);
  std::string fields =
      absl::StrCat("{'descr': '", size == 1 ? "|" : "<", KindOf(type), size,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(shape, ", "),
                   shape.size() == 1 ? "," : "", "), }");
  const std::size_t used = kMagicAndVersion.size() + kLengthBytes + fields.size();
  fields.append(kAlignment - 1 - (used % kAlignment), ' ');
  fields += '\n';
  const char length[kLengthBytes] = {static_cast<char>(fields.size() & 0xff),
                                     static_cast<char>(fields.size() >> 8)};
  return absl::StrCat(kMagicAndVersion, std::string_view(length, kLengthBytes), fields);
}

}  // namespace tensortap::adump
