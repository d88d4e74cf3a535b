#include "test/ascend/sim/elements.h"

#include <bit>
#include <cstring>
#include <stdexcept>

namespace aclsim {
namespace {

struct Bfloat16 {
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  uint16_t bits;
};

template <typename Element>
std::vector<double> Read(const std::string& bytes) {
  std::vector<double> values(bytes.size() / sizeof(Element));
  for (size_t i = 0; i < values.size(); ++i) {
    Element element;
    std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
    values[i] = static_cast<double>(element);
  }
  return values;
}

template <typename Element>
void Write(Tensor& tensor, const std::vector<double>& values) {
  tensor.element_bytes = sizeof(Element);
  tensor.elements.clear();
  for (const double value : values) {
    const auto element = static_cast<Element>(value);
    tensor.elements.append(reinterpret_cast<const char*>(&element), sizeof element);
  }
}

}  // namespace

int64_t ElementBits(const Tensor& tensor) {
  const std::string& name = tensor.type_name;
  if (name == "UINT1") return 1;
  if (name == "INT2" || name == "UINT2") return 2;
  if (name == "INT4" || name.starts_with("FLOAT4_")) return 4;
  if (name.starts_with("FLOAT6_")) return 6;
  return tensor.element_bytes * 8;
}

std::string Pack(const std::string& elements, int64_t bits) {
  if (bits >= 8) return elements;
  std::vector<uint8_t> packed((elements.size() * bits + 7) / 8);
  size_t position = 0;
  for (const char element : elements) {
    for (int bit = 0; bit < bits; ++bit, ++position) {
      const size_t shift = bits == 1 ? 7 - position % 8 : position % 8;
      packed[position / 8] |= (element >> bit & 1) << shift;
    }
  }
  return {packed.begin(), packed.end()};
}

std::optional<std::vector<double>> ValuesOf(const Tensor& tensor) {
  const std::string& name = tensor.type_name;
  if (name == "FLOAT") return Read<float>(tensor.elements);
  if (name == "FLOAT16") return Read<_Float16>(tensor.elements);
  if (name == "BF16") return Read<Bfloat16>(tensor.elements);
  if (name == "DOUBLE") return Read<double>(tensor.elements);
  if (name == "INT8") return Read<int8_t>(tensor.elements);
  if (name == "UINT8") return Read<uint8_t>(tensor.elements);
  if (name == "INT16") return Read<int16_t>(tensor.elements);
  if (name == "INT32") return Read<int32_t>(tensor.elements);
  if (name == "INT64") return Read<int64_t>(tensor.elements);
  return std::nullopt;
}

void SetValues(Tensor& tensor, const std::vector<double>& values) {
  if (tensor.type == kFloat) return Write<float>(tensor, values);
  if (tensor.type == kFloat16) return Write<_Float16>(tensor, values);
  throw std::invalid_argument("kernels give only FLOAT and FLOAT16");
}

}  // namespace aclsim
