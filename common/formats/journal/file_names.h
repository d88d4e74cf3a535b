// Names the files that a step's folder has beside msprobe's. docs/reference/format.md defines them.
#pragma once

namespace tensortap {

inline constexpr char kCallsFileName[] = "calls.json";
inline constexpr char kStateFileName[] = "state.json";
inline constexpr char kTokensFileName[] = "tokens.json";

}  // namespace tensortap
