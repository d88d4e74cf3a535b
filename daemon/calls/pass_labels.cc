#include "daemon/calls/pass_labels.h"

#include <algorithm>
#include <iterator>
#include <string_view>

#include "absl/strings/match.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

bool IsFunction(std::string_view name) { return name.starts_with("Function."); }

// Nothing but its name tells that a Function is an activation checkpoint.
bool IsFunctionComputingGradients(const CallRecord& call, std::string_view name) {
  return call.direction == Direction::kBackward && IsFunction(name) &&
         !absl::StrContainsIgnoreCase(name, "checkpoint") &&
         !absl::StrContainsIgnoreCase(name, "recompute");
}

}  // namespace

void PassLabel::Append(std::string& out) const {
  if (micro_batch != kNoMicroBatch) {
    out += R"(,"micro_batch":)";
    AppendInteger(std::uint64_t{micro_batch}, out);
  }
  if (mode == Mode::kTraining) out += R"(,"mode":"training")";
  if (mode == Mode::kEvaluation) out += R"(,"mode":"evaluation")";
  if (mode == Mode::kRecomputation) out += R"(,"mode":"recomputation")";
}

void PassLabels::Set(PassRecord pass) {
  current_ = {
      .micro_batch = pass.micro_batch,
      .mode = pass.is_evaluation != 0 ? PassLabel::Mode::kEvaluation : PassLabel::Mode::kTraining};
  // A backward pass may recompute before its first backward call has begun.
  micro_batch_of_last_backward_ = kNoMicroBatch;
}

PassLabel PassLabels::Begin(const CallRecord& call, const NameTable& names) {
  if (IsFunctionComputingGradients(call, names.text(call.call.name))) {
    ++functions_computing_gradients_;
  }
  PassLabel label = Label(call);
  // msprobe takes every call inside a Function's backward for a recomputation, though most only
  // compute gradients.
  if (label.mode == PassLabel::Mode::kRecomputation && functions_computing_gradients_ > 0 &&
      call.parent.name == 0 && names.kind(call.call.name) != NameKind::kModule) {
    label.mode = PassLabel::Mode::kTraining;
  }
  return label;
}

void PassLabels::End(const CallRecord& call, const NameTable& names, PassLabel& label) {
  const std::string_view name = names.text(call.call.name);
  if (IsFunctionComputingGradients(call, name)) --functions_computing_gradients_;
  // A checkpoint's Function begins before the model inside it has opened the next micro-batch.
  if (call.direction == Direction::kForward && IsFunction(name)) {
    label.micro_batch = Label(call).micro_batch;
  }
}

PassLabel PassLabels::Label(const CallRecord& call) {
  if (current_.mode == PassLabel::Mode::kUnknown) return current_;
  std::vector<Run>& runs = runs_[call.call.name];
  if (call.direction == Direction::kBackward) {
    const auto after = std::ranges::upper_bound(runs, call.call.index, {}, &Run::first_index);
    // A compiled backward pass has kernels with no forward call, inside a call that has one.
    if (after != runs.begin() && call.call.index <= std::prev(after)->last_index) {
      micro_batch_of_last_backward_ = std::prev(after)->micro_batch;
    }
    const bool is_known = micro_batch_of_last_backward_ != kNoMicroBatch;
    return {.micro_batch = is_known ? micro_batch_of_last_backward_ : current_.micro_batch,
            .mode = PassLabel::Mode::kTraining};
  }
  PassLabel label = current_;
  if ((call.flags & kCallIsRecompute) != 0) {
    label.mode = PassLabel::Mode::kRecomputation;
    if (micro_batch_of_last_backward_ != kNoMicroBatch) {
      label.micro_batch = micro_batch_of_last_backward_;
    }
  }
  if (runs.empty() ||
      (runs.back().micro_batch != label.micro_batch && runs.back().first_index < call.call.index)) {
    runs.push_back(
        {.first_index = call.call.index, .last_index = 0, .micro_batch = label.micro_batch});
  }
  runs.back().last_index = std::max(runs.back().last_index, call.call.index);
  return label;
}

}  // namespace tensortap
