// NumPy's .npy format.
#ifndef TENSORTAP_COMMON_FORMATS_ADUMP_NPY_H_
#define TENSORTAP_COMMON_FORMATS_ADUMP_NPY_H_

#include <string>
#include <string_view>

#include "common/formats/adump/layout.h"
#include "proto/abi/statistics.h"

namespace tensortap::adump {

// The type itself, or the narrowest that NumPy has and that holds its values.
ElementType NumpyType(ElementType type);

// Writes whole `elements` of a type that NumPy lacks to `out`, as its NumpyType.
void WidenForNumpy(ElementType type, std::string_view elements, char* out);

// All that comes before the elements, which are in row-major order. NumPy has `type`.
std::string NpyHeader(ElementType type, const Shape& shape);

}  // namespace tensortap::adump

#endif  // TENSORTAP_COMMON_FORMATS_ADUMP_NPY_H_
