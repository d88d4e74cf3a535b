#ifndef TENSORTAP_PROTO_VERSION_H_
#define TENSORTAP_PROTO_VERSION_H_

namespace tensortap {

// This is the only place that states the version. The wheel takes its version from this line.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_VERSION_H_
