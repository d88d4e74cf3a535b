#include "tools/analysis/compare/summary.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/user_text.h"
#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/constants/constants.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/explain/parameter_findings.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxUnpairedNames = 100;

UnpairedCalls UnpairedCallsOf(const Side& side) {
  UnpairedCalls unpaired;
  for (const auto [call, is_end] : side.dump.events) {
    if (is_end || !side.IsUnpaired(call)) continue;
    if (++unpaired.count <= kMaxUnpairedNames) unpaired.names.push_back(side.dump.NameOf(call));
  }
  return unpaired;
}

void AddOnce(std::vector<std::string>& lines, const std::string& line) {
  AddEachOnce({line}, lines);
}

void NoteLimitsOf(const Side& side, Task::Part part, Comparison& comparison) {
  const Dump& dump = side.dump;
  for (const std::string& gap : GapsOf(dump))
    AddOnce(comparison.gaps, absl::StrCat(dump.file, " is incomplete: ", gap));
  for (const std::string& what : dump.unseen) {
    // Only a dump with a training state claims to have everything that the step produced.
    const bool is_gap = MayHideResults(what, dump) && !EntriesOf(dump).empty();
    // The operators of an update that was written by hand are recorded like any others.
    if (IsAboutUnseenUpdate(what) && (dump.level == "mix" || dump.level == "L1") &&
        dump.framework == "pytorch" && !side.has_compiled_code)
      continue;
    AddOnce(is_gap ? comparison.gaps : comparison.notes, "Not compared: " + what);
  }
  if (part == Task::Part::kWholeState) return;
  for (const std::string& what : ExclusionsOf(dump))
    AddOnce(comparison.notes, "Not compared: " + what);
  if (!dump.is_ours && dump.files.empty() && dump.record_count > 0) {
    AddOnce(comparison.notes,
            "One of the dumps has no sketches, so reordered elements or a single wrong element "
            "can go unnoticed. Record both runs with tensortap to detect those.");
  }
}

// A parameter that is trained must be compared before the runs can be said to agree.
void NoteUncomparedParameters(const Alignment& alignment, const Side& side,
                              std::vector<std::string>& gaps) {
  const Dump& other = (&side == &alignment.good ? alignment.bad : alignment.good).dump;
  const bool has_unseen_update = std::ranges::any_of(other.unseen, IsAboutUnseenUpdate);
  std::vector<std::string_view> names;
  for (const ParameterState& parameter : side.state.parameters()) {
    if (parameter.gradient == kNone || side.dump.FormAt(parameter.gradient).elements == 0) continue;
    if (has_unseen_update && parameter.new_weight != kNone &&
        side.partners[parameter.entry] != kNone &&
        other.FindSlot(side.partners[parameter.entry], "new_weight") == kNone) {
      AddOnce(gaps,
              "The updates could not be compared, because only one run makes them with a recorded "
              "optimizer. Derive the other run's update from the framework's optimizer class.");
    }
    if (side.partners[parameter.entry] == kNone || !side.dump.IsMeasuredAt(parameter.gradient))
      names.push_back(parameter.name);
  }
  if (names.empty()) return;
  gaps.push_back(absl::StrCat(Counted(names.size(), "trained parameter"), " of the ",
                              &side == &alignment.good ? "good" : "bad", " run, such as `",
                              names.front(),
                              "`, could not be compared. Record every rank, and if the models use "
                              "different names, give --map."));
}

// Each update may differ by the rounding of its weight, and that can be all of it.
void NoteLostUpdates(const Alignment& alignment, const PairSummary& summary,
                     std::vector<std::string>& gaps) {
  if (summary.results.updates.value_or(0) < 1 - kTotalError) return;
  const auto precision_of = [](const Side& side) {
    double coarsest = 0;
    for (const ParameterState& each : side.state.parameters()) {
      if (each.new_weight != kNone)
        coarsest = std::max(coarsest, EpsilonOf(side.dump.FormAt(each.new_weight).element));
    }
    return coarsest;
  };
  const double good = precision_of(alignment.good);
  const double bad = precision_of(alignment.bad);
  if (good == bad) return;
  AddOnce(gaps, absl::StrCat("The updates have little in common, because the ",
                             bad > good ? "bad" : "good",
                             " run's weights have too narrow a dtype to store them. Keep float32 "
                             "weights, as autocast does, or compare only the forward pass."));
}

// With 16 bits, noise can change a step's results as much as a real fault does, and only the calls
// can tell the two apart. Returns a sentence about such a result, or else an empty string.
std::string DoubtAboutResults(const Alignment& alignment, const Judgement& judgement,
                              const ResultErrors& results) {
  if (alignment.bad.shares_apis || alignment.bad.shares_modules) return "";
  const double measured = judgement.limit * judgement.baseline_error;
  const std::string step = absl::StrCat(" in step ", alignment.bad.dump.step);
  const bool is_narrow = judgement.largest_loss_error > kLargestWideLossError;
  const double usual = judgement.whole_model_limit / judgement.limit;
  if (is_narrow && results.weights == 0 && results.outputs > std::max(usual, measured)) {
    return absl::StrFormat(
        "With equal weights, the model's outputs differ by %.2g%s, and rounding usually leaves "
        "less than %.2g.",
        results.outputs.value_or(0), step, usual);
  }
  if (const auto scaled = FindScaledGradients(alignment, std::max(kDoubtfulFactor, measured)))
    return scaled->summary;
  if (results.gradients <= std::max(kTotalError, measured)) return "";
  return absl::StrFormat("The gradients differ by %.2g%s.", results.gradients.value_or(0), step);
}

// A near tie excuses any error in the calls that use its choice, because their rows no longer
// match. The result of the module around them has its rows in the input's order again.
void NoteLargeErrorsAfterTies(const Dump& bad, const Judgement& judgement,
                              std::vector<std::string>& gaps) {
  absl::flat_hash_map<Id, double> explained;  // The key is a module's call.
  for (const CallError& tie : judgement.near_ties) {
    for (Id above = bad.calls[tie.call].parent; above < bad.record_count;
         above = bad.calls[above].parent) {
      const Id input = bad.calls[above].first_slot;
      const Id output = bad.FindSlot(above, "output.0");
      if (output == kNone || bad.FormAt(output).shape != bad.FormAt(input).shape) continue;
      explained[above] += kUnseenGain * tie.error;
      break;
    }
  }
  for (const auto [call, is_end] : bad.events) {
    const auto found = explained.find(call);
    if (found == explained.end() || judgement.scores[call].error <= kTotalError + found->second)
      continue;
    gaps.push_back(absl::StrFormat(
        "%s in step %d on rank %d differs by %.2g, which is more than the near ties in it explain. "
        "To find the call, compare the runs in float32, where ties are rarer.",
        bad.NameOf(call), bad.step, bad.rank, judgement.scores[call].error));
    return;
  }
}

// Returns the module whose forward result has the largest error that counted as rounding.
CallError NoisiestModuleOf(const Dump& bad, const Judgement& judgement) {
  CallError noisiest;
  for (Id call = 0; call < bad.record_count; ++call) {
    const Score& score = judgement.scores[call];
    if (!bad.calls[call].is_module || bad.calls[call].phase != Phase::kForward ||
        score.state != Score::State::kRounding || score.error <= noisiest.error)
      continue;
    const Id output = bad.FindSlot(call, "output.0");
    if (output != kNone && bad.FormAt(output).elements >= kFewElements)
      noisiest = {call, score.error, score.allowed};
  }
  return noisiest;
}

}  // namespace

PairSummary Summarise(const Alignment& alignment, const Judgement& judgement) {
  const Dump& bad = alignment.bad.dump;
  PairSummary summary;
  summary.step = bad.step;
  summary.rank = bad.rank;
  // Compiled code makes the calls of the eager code without a record of them.
  if (!alignment.has_compiled_code()) {
    summary.only_good = UnpairedCallsOf(alignment.good);
    summary.only_bad = UnpairedCallsOf(alignment.bad);
  }
  summary.results = MeasureResults(alignment);
  if (judgement.weights.count > 0) summary.results.weights = judgement.weights.error;
  const bool has_calls = alignment.bad.shares_apis || alignment.bad.shares_modules;
  for (const auto [call, is_end] : bad.events) {
    const Score& score = judgement.scores[call];
    // The entries of the state repeat what the calls show, if there are calls.
    if (!is_end || (bad.calls[call].is_state() && has_calls) ||
        score.state == Score::State::kUncompared)
      continue;
    ++summary.compared;
    if (score.state == Score::State::kIdentical)
      ++(score.is_unconfirmed ? summary.unconfirmed : summary.identical);
    summary.differing += score.state == Score::State::kDiffers ? 1 : 0;
    if (score.state == Score::State::kRounding)
      summary.largest_rounding = std::max<double>(summary.largest_rounding, score.error);
    if (score.state != Score::State::kIdentical && summary.first_unequal.empty())
      summary.first_unequal = bad.NameOf(call);
  }
  return summary;
}

void NoteLimits(const Alignment& alignment, Task::Part part, const PairSummary& summary,
                Comparison& comparison) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  NoteLimitsOf(alignment.good, part, comparison);
  NoteLimitsOf(alignment.bad, part, comparison);
  if (part == Task::Part::kModel) {
    AddOnce(comparison.notes,
            "The ranks' shards were merged for the comparison. Tensors that differ between ranks "
            "and are not DTensors were not compared.");
  } else if (part == Task::Part::kWholeState) {
    AddOnce(comparison.notes,
            "The runs split their work differently among micro-batches or ranks. So their weights, "
            "gradients and updates were compared by name, with the shards added up.");
  }
  if (good.level != bad.level) {
    AddOnce(comparison.notes, absl::StrCat("The levels are ", good.level, " and ", bad.level,
                                           ", so only what both record was compared."));
  }
  if (alignment.has_compiled_code()) {
    AddOnce(comparison.notes,
            "Compiled code was compared by its results, and by the kernels that both runs have.");
    const ResultErrors& results = summary.results;
    if (results.outputs || results.loss || results.last_result) return;
  }
  const std::uint64_t unpaired = std::min(summary.only_good.count, summary.only_bad.count);
  if (summary.compared == 0 ||
      (unpaired > kUnpairedPerCompared * summary.compared && alignment.is_one_framework())) {
    const bool is_empty = good.record_count == 0 || bad.record_count == 0;
    comparison.gaps.push_back(
        is_empty
            ? absl::StrCat((good.record_count == 0 ? good : bad).file, " has no records.")
            : absl::StrCat(
                  good.file, " and ", bad.file, " have ", summary.compared == 0 ? "no" : "few",
                  " calls in common. They must be dumps of the same model, at levels that record "
                  "the same kind of call. If the models use different names, give --map."));
  }
}

std::string DoubtAboutUnseenCalls(const Place& place, double error, double allowed) {
  return absl::StrFormat(
      "%s in step %d on rank %d differs by %.2g. Rounding usually stays below %.2g, but in a noisy "
      "model it can exceed that.",
      place.name, place.step, place.rank, error, allowed);
}

std::string RemedyForUnseenCalls(bool has_baseline) {
  return absl::StrCat(
      "The calls that computed this were not compared, so a fault can't be told from rounding. "
      "Record both runs at the level mix, with the same batch sizes and ranks and without "
      "compiling them, or compare them in float32.",
      has_baseline ? "" : " A second good run, given as --baseline, may settle it too.");
}

StepDoubts Doubts::Note(const Alignment& alignment, const Judgement& judgement,
                        const PairSummary& summary, std::vector<std::string>& notes) {
  const Dump& bad = alignment.bad.dump;
  const std::string where = absl::StrCat(" in step ", bad.step, " on rank ", bad.rank);
  if (!judgement.near_ties.empty() && !std::exchange(has_near_tie_, true)) {
    notes.push_back(absl::StrCat(
        "Rounding decided a near tie differently in ", bad.NameOf(judgement.near_ties.front().call),
        where, ". That is noise, but it makes the errors after that call larger."));
  }
  const auto is_near = [](const CallError& call) {
    return call.error * kBorderline > call.allowed;
  };
  if (const CallError& call = judgement.closest;
      is_near(call) && !std::exchange(has_borderline_call_, true)) {
    notes.push_back(absl::StrFormat(
        "This is borderline: %s%s differs by %.2g, which is near its limit of %.2g. To be sure, "
        "give a second good run as --baseline.",
        bad.NameOf(call.call), where, call.error, call.allowed));
  }
  if (judgement.closest_opaque.call != kNone && !std::exchange(has_wide_limit_, true)) {
    notes.push_back(absl::StrFormat(
        "Some calls could not be compared one by one, so the limits are wide: for %s, an error of "
        "up to %.2g counts as rounding.",
        bad.NameOf(judgement.closest_opaque.call), judgement.closest_opaque.allowed));
  }
  std::vector<std::string> gaps;
  if (const CallError module = NoisiestModuleOf(bad, judgement);
      module.error > kTotalError && !has_near_tie_) {
    std::string text = absl::StrFormat(
        "%s%s differs by %.2g. Rounding can do that to this module, so it could hide a large fault "
        "there. Compare the runs in a wider dtype.",
        bad.NameOf(module.call), where, module.error);
    // From an error of 1, a result is no closer to the good run's than zeros would be.
    if (module.error >= 1) {
      gaps.push_back(std::move(text));
    } else if (!std::exchange(has_noisy_module_, true)) {
      notes.push_back(std::move(text));
    }
  }
  NoteLostUpdates(alignment, summary, gaps);
  NoteLargeErrorsAfterTies(bad, judgement, gaps);
  if (alignment.bad.shares_extras && !bad.is_merged) {
    NoteUncomparedParameters(alignment, alignment.good, gaps);
    NoteUncomparedParameters(alignment, alignment.bad, gaps);
  }
  std::string unseen = DoubtAboutResults(alignment, judgement, summary.results);
  if (const CallError& call = judgement.closest_opaque; unseen.empty() && is_near(call))
    unseen = DoubtAboutUnseenCalls(Place::Of(bad, call.call), call.error, call.allowed);
  const double loss = summary.results.loss.value_or(0);
  const double outputs = summary.results.outputs.value_or(0);
  const bool is_loss = loss > judgement.largest_loss_error;
  if (is_loss ||
      (outputs > kOutputsPerLossError * judgement.largest_loss_error && !has_near_tie_)) {
    gaps.push_back(absl::StrFormat(
        "The %s by %.2g%s. No single call or update explains that, but it is too much to call "
        "agreement. Load the same checkpoint in both runs, and compare the step after it.",
        is_loss ? "losses differ" : "models' outputs differ", is_loss ? loss : outputs, where));
  }
  return {.gaps = std::move(gaps), .about_unseen_calls = std::move(unseen)};
}

}  // namespace tensortap::analysis
