// What a trainer's sentences mean for a verdict.
//
// A trainer explains in words why a tensor has no statistics, and what work it could not see. Those
// words are all that a dump has, so they are part of its format: a sentence may be added here, but
// none may go. A sentence that is not known here is taken to hide values.
#ifndef TENSORTAP_PROTO_ABI_LACK_KINDS_H_
#define TENSORTAP_PROTO_ABI_LACK_KINDS_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace tensortap {

// The `reason` of a result of `empty`, which nothing has written yet.
inline constexpr std::string_view kUninitialisedReason = "uninitialised";
// A buffer that FSDP has freed may be an argument, but no call gives one as its result.
inline constexpr std::string_view kFreedStorageReason = "its storage is freed";

inline bool MentionsAny(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  });
}

// Whether a tensor with this `reason` had no values at that moment, so that none went unread.
inline bool HoldsNoValues(std::string_view reason) {
  return MentionsAny(reason, {kUninitialisedReason, kFreedStorageReason, "on the meta device",
                              "its collective has not been waited for", "was being captured"});
}

enum class UnseenKind : std::uint8_t {
  kOverLimit,      // A call lost values to a limit.
  kFailure,        // A value could not be described.
  kBulkOperators,  // The foreach and fused operators of optimizers, clipping and loss scalers.
  kInsideModule,   // Only the inside of one module, whose own record has its results.
  kLessDetail,     // The values were measured, though not in every way that was asked for.
  kTracing,        // Calls of a tracer, or of code that it made. DTensor traces to find shapes.
  kOpaque,         // A compiled region or the like, whose results no record need show.
};

inline UnseenKind KindOfUnseen(std::string_view sentence) {
  if (MentionsAny(sentence, {"A call's values took more than", "OverflowError: a call has"})) {
    return UnseenKind::kOverLimit;
  }
  if (sentence.starts_with("Something could not be recorded")) return UnseenKind::kFailure;
  if (MentionsAny(sentence, {"foreach, fused and loss-scaling"})) return UnseenKind::kBulkOperators;
  if (MentionsAny(sentence, {"ran as one fused operator"})) return UnseenKind::kInsideModule;
  if (sentence.starts_with("Calls made by a compiler, a tracer")) return UnseenKind::kTracing;
  if (MentionsAny(sentence, {"are measured, but not saved", "No module is recorded",
                             "is no variable in the running code"})) {
    return UnseenKind::kLessDetail;
  }
  return UnseenKind::kOpaque;
}

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_ABI_LACK_KINDS_H_
