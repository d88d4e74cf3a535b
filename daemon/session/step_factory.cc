#include "daemon/session/step_factory.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/tensor/npy_file.h"
#include "common/formats/tensor/torch_archive.h"
#include "daemon/dump/dump_step.h"

namespace tensortap {
namespace {

template <typename Encoding>
std::unique_ptr<TensorEncoding> MakeEncoding(ElementType type,
                                             std::span<const std::int64_t> shape) {
  std::optional<Encoding> encoding = Encoding::For(type, shape);
  return encoding ? std::make_unique<Encoding>(*std::move(encoding)) : nullptr;
}

}  // namespace

StepFactory::StepFactory(SessionState& state, ReplayLog& log, Takeover& takeover)
    : state_(state),
      log_(log),
      takeover_(takeover),
      checks_(state),
      kernels_(state, log),
      flight_(state, log) {
  state.listeners = {&checks_, &kernels_, &flight_, &takeover};
}

std::unique_ptr<StepSink> StepFactory::Open(const StartRecord& start) {
  const auto is_selected = [&] {
    return state_.config.gate().Selects(start.step, state_.run.identity.rank);
  };
  if (checks_.is_active()) {
    if (!is_selected()) return nullptr;
    state_.ledger.Open(start.step);
    return checks_.OpenStep(takeover_.TakeInheritedStep());
  }
  if (!state_.config.Select(start.generation)) {
    // The daemon was so far behind that the step's config has been removed since.
    state_.run.notices.SayOnce("generation",
                               absl::StrCat("Step ", start.step,
                                            " was not written, because the job was given another "
                                            "config before tensortapd had read the step."));
    state_.ledger.NoteUnwritten(start.step);
    return nullptr;
  }
  if (state_.StopTrainerAtLimit() || !is_selected()) return nullptr;
  if (takeover_.is_step_lost()) {
    state_.ledger.Open(start.step);
    return takeover_.OpenInterruptedStep();
  }
  if (state_.ledger.SkipForLackOfRoom(start.step)) {
    // The last step would otherwise take this step's kernels for late ones of its own.
    kernels_.CloseLingeringStep();
    return nullptr;
  }
  state_.storage.RemoveSyncedJournals();
  state_.ledger.Open(start.step);
  std::optional<InheritedStep> inherited = takeover_.TakeInheritedStep();
  if (state_.config.gate().level == Level::kKernels) return kernels_.OpenStep(std::move(inherited));
  if (state_.config.is_flight()) return flight_.OpenStep(std::move(inherited));
  return std::make_unique<DumpStep>(state_, std::make_unique<StepRecorder>(MakeRecorderOptions(
                                                state_, log_, std::move(inherited))));
}

std::unique_ptr<TensorEncoding> StepFactory::EncodingFor(
    ElementType type, std::span<const std::int64_t> shape) const {
  const bool is_npy = state_.run.dialect.saves_npy || checks_.is_active();
  return is_npy ? MakeEncoding<NpyFile>(type, shape) : MakeEncoding<TorchArchive>(type, shape);
}

}  // namespace tensortap
