#include "daemon/calls/pass_labels.h"

#include <algorithm>
#include <iterator>

#include "common/formats/json/json_text.h"

namespace tensortap {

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
