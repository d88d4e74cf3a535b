// Classifies the sentences with which a trainer explains what it did not record.
//
// A trainer says in words why a tensor has no statistics, and what work it could not see. A dump
// stores only those words, so they are part of its format. You may add a phrase here, but never
// remove one. A sentence that matches no phrase is assumed to hide values from the analysis.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace tensortap {

// This is the `reason` for a result of an API such as `empty`, which nothing has written yet.
inline constexpr std::string_view kUninitialisedReason = "uninitialised";
// A buffer that FSDP has freed may be an argument, but no call gives one as its result.
inline constexpr std::string_view kFreedStorageReason = "its storage is freed";
// These are the reasons for tensors whose values don't matter to the call that has them.
inline constexpr char kViewReason[] = "the call only makes a view";
inline constexpr char kUnreadReason[] = "the call does not read it";
inline constexpr char kPendingReason[] = "its transfer has not been waited for";

inline bool MentionsAny(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  });
}

// Returns whether a tensor with this `reason` had no values that mattered at that moment, so none
// were missed.
inline bool HoldsNoValues(std::string_view reason) {
  return MentionsAny(reason, {kUninitialisedReason, kFreedStorageReason, kViewReason, kUnreadReason,
                              kPendingReason, "on the meta device",
                              "its collective has not been waited for", "was being captured"});
}

enum class UnseenKind : std::uint8_t {
  kOverLimit,      // A call lost values to a limit.
  kFailure,        // A value could not be described.
  kBulkOperators,  // An optimizer, clipping or a loss scaler ran foreach or fused operators.
  kInsideModule,   // The inside of one module was not seen, but its own record has its results.
  kLessDetail,     // The values were measured, though not in every way that was asked for.
  kTracing,        // A tracer, or code that it made, ran calls. DTensor traces to find shapes.
  kOpaque,         // A compiled region or the like ran, and its results may be in no record.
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
