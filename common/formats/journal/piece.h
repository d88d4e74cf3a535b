// A journal holds pieces of the finished files, as JSON text, in order of arrival.
#pragma once

#include <cstdint>
#include <string_view>

namespace tensortap {

// A `key` names one entry of "data". Texts have no line breaks, except as the separators below.
// The numbers are part of the journal's format.
enum class PieceKind : std::uint32_t {
  // Holds the members that precede "data". `number` is 0, or one of the layouts below.
  kHeader = 1,
  // Holds `"name":value`, which is written at this position in "data".
  kRecord = 2,
  // Reserves the place of a call that is still open.
  kPlace = 3,
  // Holds a record like kRecord, but is written at the first position that its key took, if there
  // is one.
  kRevision = 4,
  // Marks a call that has begun. It holds `"name"`, a line break, and the call's record so far, if
  // any. `number` is the call's stack, with kListedInStacks set if stack.json names the call.
  kOpenCall = 5,
  // Cancels the kOpenCall with this key.
  kCallClosed = 6,
  // Reserves the place of a parameters_grad record: `"name"`, then `"parameter"` on a line for each
  // of its `number` slots.
  kGradientSlots = 7,
  // Holds the gradient for slot `number`.
  kGradient = 8,
  // Holds `"name":parent`, for construct.json.
  kParent = 9,
  // Holds the `"name"` of a call whose stack is `number`.
  kStackMember = 10,
  // Holds the array of frames of stack `number`.
  kStack = 11,
  // Holds the lines of a ManifestDraft, which is the manifest without what stitching adds. `number`
  // is kStepIsOver if nothing can follow.
  kManifest = 12,
};

// An entry whose key has one of these bits goes in that file, and not in dump.json. A kStackMember
// with such a key only says that the file needs the stack.
inline constexpr std::uint64_t kInCallsFile = std::uint64_t{1} << 63;
inline constexpr std::uint64_t kInStateFile = std::uint64_t{1} << 62;
inline constexpr std::uint64_t kInTokensFile = std::uint64_t{1} << 61;

constexpr bool IsInOwnFile(std::uint64_t key) {
  return (key & (kInCallsFile | kInStateFile | kInTokensFile)) != 0;
}

inline constexpr std::uint32_t kDebugLayout = 1;  // The step has debug.json.
// The step has dump.json, but neither stack.json nor construct.json.
inline constexpr std::uint32_t kLayoutWithoutContext = 2;
inline constexpr std::uint32_t kStepIsOver = 1;
inline constexpr std::uint32_t kListedInStacks = 1U << 31;

struct Piece {
  PieceKind kind;
  std::uint64_t key = 0;
  std::uint32_t number = 0;
  std::string_view text = {};
};

}  // namespace tensortap
