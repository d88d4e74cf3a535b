#include "test/ascend/sim/array.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace aclsim {
namespace {

Shape StridesOf(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

}  // namespace

int64_t ElementCount(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Array::Array(Shape shape, int64_t element_bytes, std::string bytes, char padding)
    : shape_(std::move(shape)),
      element_bytes_(element_bytes),
      bytes_(std::move(bytes)),
      padding_(padding) {
  if (ElementCount(shape_) * element_bytes_ != std::ssize(bytes_)) {
    throw std::invalid_argument("a tensor's shape does not fit its elements or its format");
  }
}

Array Array::Reshape(Shape shape) const {
  return {std::move(shape), element_bytes_, bytes_, padding_};
}

Array Array::Transpose(const std::vector<int>& axes) const {
  const Shape own_strides = StridesOf(shape_);
  Shape shape;
  Shape strides;
  for (const int axis : axes) {
    shape.push_back(shape_.at(axis));
    strides.push_back(own_strides.at(axis));
  }
  return Gather(shape, shape, strides);
}

Array Array::Resize(const Shape& shape) const {
  Shape extent = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    extent[axis] = std::min(shape[axis], shape_.at(axis));
  }
  return Gather(shape, extent, StridesOf(shape_));
}

Array Array::Gather(const Shape& shape, const Shape& extent, const Shape& strides) const {
  std::string bytes(ElementCount(shape) * element_bytes_, padding_);
  const Shape target_strides = StridesOf(shape);
  const int64_t count = ElementCount(extent);
  for (int64_t element = 0; element < count; ++element) {
    int64_t source = 0;
    int64_t target = 0;
    int64_t rest = element;
    for (size_t axis = extent.size(); axis-- > 0; rest /= extent[axis]) {
      source += rest % extent[axis] * strides[axis];
      target += rest % extent[axis] * target_strides[axis];
    }
    bytes_.copy(&bytes[target * element_bytes_], element_bytes_, source * element_bytes_);
  }
  return {shape, element_bytes_, std::move(bytes), padding_};
}

}  // namespace aclsim
