#pragma once

namespace tensortap {

// This is the only place that states the version. The wheel takes its version from this line.
inline constexpr char kVersion[] = "0.1.0";

}  // namespace tensortap
