// NumPy's .npy format.
#ifndef TENSORTAP_DAEMON_ADUMP_NPY_H_
#define TENSORTAP_DAEMON_ADUMP_NPY_H_

#include <string>

#include "daemon/adump/layout.h"
#include "proto/statistics.h"

namespace tensortap::adump {

// The type itself, or the narrowest that NumPy has and that holds its values.
ElementType NumpyType(ElementType type);

// All that comes before the elements, which are in row-major order. NumPy has `type`.
std::string NpyHeader(ElementType type, const Shape& shape);

}  // namespace tensortap::adump

#endif  // TENSORTAP_DAEMON_ADUMP_NPY_H_
