#ifndef TENSORTAP_PROTO_VERSION_H_
#define TENSORTAP_PROTO_VERSION_H_

namespace tensortap {

// The one place that states the product's version. The wheel's is read from this line.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_VERSION_H_
