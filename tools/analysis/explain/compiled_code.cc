#include "tools/analysis/explain/compiled_code.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/analysis/explain/drafts.h"
#include "tools/analysis/judge/distance.h"

namespace tensortap::analysis {
namespace {

// Describes a tensor that a module or a kernel made in the forward pass.
struct Result {
  Id call;
  Id slot;
  std::string module;
};

Id LatestRegionBefore(const Dump& dump, Id call, bool is_gradient) {
  Id latest = kNone;
  for (const auto [each, is_end] : dump.events) {
    if (each == call && is_end) break;
    const Call& record = dump.calls[each];
    if (record.family == Family::kCompiled && (is_gradient || !record.is_gradient())) latest = each;
  }
  return latest;
}

// Lists the buffers that Inductor's kernels wrote, and the results of the modules that ran eagerly.
std::vector<Result> ResultsOf(const Dump& dump) {
  std::vector<Result> results;
  for (const auto [call, is_end] : dump.events) {
    if (!is_end || dump.calls[call].phase != Phase::kForward) continue;
    for (const Id slot : dump.SlotsOf(call)) {
      if (!dump.IsOutputAt(slot) || !dump.IsMeasuredAt(slot)) continue;
      const auto buffer = dump.buffers.find(slot);
      if (dump.calls[call].is_module) {
        results.push_back({call, slot, WithoutWrappers(ModulePathOf(dump.StemOf(call)))});
      } else if (buffer != dump.buffers.end() && buffer->second.module != kNone) {
        results.push_back({call, slot, WithoutWrappers(dump.strings[buffer->second.module])});
      }
    }
  }
  return results;
}

// A buffer often has another shape than the module's result, which makes the sketches useless.
double ErrorInAnyShape(const Dump& a, Id a_slot, const Dump& b, Id b_slot) {
  Value first = a.ValueAt(a_slot);
  first.flags &= ~Value::kHasChecksum;
  const Form& form = a.FormAt(a_slot);
  if (form.shape != b.FormAt(b_slot).shape) first.flags &= ~Value::kHasSketch;
  return DistanceBetween(first, b.ValueAt(b_slot), form, EpsilonOf(form.element)).error();
}

struct Match {
  const Result* buffer;
  double error;
};

// Returns, for each module that both runs show, the buffer that is closest to the other's result.
std::vector<Match> MatchBuffers(const Dump& compiled, const std::vector<Result>& buffers, Id region,
                                const Dump& other) {
  using Key = std::pair<std::string, double>;
  absl::flat_hash_map<Key, std::vector<Id>> results;
  for (const Result& result : ResultsOf(other))
    results[{result.module, other.FormAt(result.slot).elements}].push_back(result.slot);
  std::vector<Match> matches;
  absl::flat_hash_map<std::string_view, std::size_t> index_by_module;
  for (const Result& buffer : buffers) {
    const auto found = results.find(Key(buffer.module, compiled.FormAt(buffer.slot).elements));
    if (compiled.calls[buffer.call].parent != region || found == results.end()) continue;
    const auto [entry, is_new] = index_by_module.try_emplace(buffer.module, matches.size());
    if (is_new) matches.push_back({&buffer, INFINITY});
    for (const Id slot : found->second) {
      const double error = ErrorInAnyShape(other, slot, compiled, buffer.slot);
      if (error < matches[entry->second].error) matches[entry->second] = {&buffer, error};
    }
  }
  return matches;
}

// A fault raises the error of everything after it. A buffer that merely stands for something else
// than the module's result is followed by buffers that agree again.
const Match* FindLastingJump(const std::vector<Match>& matches, double allowed) {
  const Match* jump = nullptr;
  double largest_rise = kVanishing;
  double agreed = 0;
  for (std::size_t at = 0; at < matches.size(); ++at) {
    const std::span<const Match> next =
        std::span(matches).subspan(at).first(std::min<std::size_t>(matches.size() - at, 3));
    const double lasting = std::ranges::min(next, {}, &Match::error).error;
    const double rise = lasting / std::max(agreed, allowed / (kWholeModelGain * kVanishing));
    if (rise > largest_rise) {
      largest_rise = rise;
      jump = &matches[at];
    }
    agreed = std::max(agreed, lasting);
  }
  return jump;
}

}  // namespace

std::optional<Finding> BlameCompiledCode(const Alignment& alignment, const Suspicion& suspicion) {
  const Call& call = alignment.bad.dump.calls[suspicion.call];
  const bool is_gradient = call.is_gradient() || suspicion.is_provisional;
  const Side* side = &alignment.bad;
  Id region = LatestRegionBefore(side->dump, suspicion.call, is_gradient);
  if (region == kNone) {
    side = &alignment.good;
    region = LatestRegionBefore(side->dump, alignment.bad.partners[suspicion.call], is_gradient);
  }
  if (region == kNone) return std::nullopt;
  const Dump& compiled = side->dump;
  const Dump& other = side == &alignment.bad ? alignment.good.dump : alignment.bad.dump;
  Finding finding = UnpairedCallFinding(alignment, *side, region);
  finding.cause = Cause::kOutput;
  finding.summary =
      absl::StrCat("This code is compiled in the ", side == &alignment.bad ? "bad" : "good",
                   " run. Its inputs agree between the runs, but its ",
                   is_gradient ? "gradients" : "outputs", " differ.");
  finding.hint =
      "To tell whether the compiler is at fault, run that code eagerly and compare again.";
  const std::vector<Result> buffers = ResultsOf(compiled);
  const std::vector<Match> matches = MatchBuffers(compiled, buffers, region, other);
  if (const Match* const jump = FindLastingJump(matches, suspicion.allowed)) {
    const Place region_place = finding.place;
    finding.place = Place::Of(compiled, jump->buffer->call, jump->buffer->slot);
    finding.place.step = region_place.step;
    finding.place.rank = region_place.rank;
    absl::StrAppendFormat(&finding.summary,
                          " The first buffer that differs is that of `%s`, by %.2g of its norm.",
                          jump->buffer->module, jump->error);
  }
  return finding;
}

}  // namespace tensortap::analysis
