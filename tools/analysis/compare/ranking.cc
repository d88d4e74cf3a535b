#include "tools/analysis/compare/ranking.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/formats/dump/reader/training_state.h"

namespace tensortap::analysis {
namespace {

absl::flat_hash_map<std::string, double> GradientNormsOf(const Dump& dump) {
  absl::flat_hash_map<std::string, double> norms;
  const TrainingState state(dump);
  for (const ParameterState& parameter : state.parameters()) {
    if (parameter.gradient != kNone && !dump.shards.contains(parameter.gradient))
      norms.try_emplace(parameter.name, dump.ValueAt(parameter.gradient).norm);
  }
  return norms;
}

// Returns the largest error that another rank may have put into what `receipt` describes.
double ErrorSentTo(const std::vector<RankFindings>& ranks, const Exchanges& exchanges,
                   std::size_t rank, const Receipt& receipt) {
  double sent = 0;
  const auto include = [&](const auto& errors, const auto& key) {
    if (const auto found = errors.find(key); found != errors.end())
      sent = std::max(sent, found->second);
  };
  if (receipt.call == kNone) {
    for (const RankFindings& each : ranks) include(each.sent_by_parameter, receipt.parameter);
    return sent;
  }
  for (std::size_t i = 0; i < ranks[rank].messages.size(); ++i) {
    if (ranks[rank].messages[i].call != receipt.call) continue;
    for (const Exchanges::Member sender : exchanges.SendersTo({rank, i})) {
      const RankFindings& other = ranks[sender.rank];
      if (sender.rank != rank) include(other.sent_by_call, other.messages[sender.message].call);
    }
  }
  return sent;
}

// Returns whether the ranks have one gradient for the parameter, or nullopt if fewer than two have
// any.
std::optional<bool> AreEqualOnAllRanks(const std::vector<RankFindings>& ranks,
                                       absl::flat_hash_map<std::string, double> RankFindings::* run,
                                       const std::string& parameter) {
  std::vector<double> norms;
  for (const RankFindings& rank : ranks) {
    if (const auto found = (rank.*run).find(parameter); found != (rank.*run).end())
      norms.push_back(found->second);
  }
  if (norms.size() < 2) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(norms);
  return most - least <= kFloat32Rounding * most;
}

// Returns whether the finding is about gradients that only one run averages across its ranks.
bool ExplainUnaveragedGradients(const std::vector<RankFindings>& ranks, Finding& finding) {
  const bool lacks_collective = finding.cause == Cause::kMissing && !finding.parameter.empty();
  if (finding.cause != Cause::kGradient && !lacks_collective) return false;
  const auto good = AreEqualOnAllRanks(ranks, &RankFindings::good_gradients, finding.parameter);
  const auto bad = AreEqualOnAllRanks(ranks, &RankFindings::bad_gradients, finding.parameter);
  if (!good || !bad || *good == *bad) return false;
  finding.summary =
      absl::StrCat("The gradients were not averaged across ranks in the ", *good ? "bad" : "good",
                   " run: each rank has its own for `", finding.parameter, "`.");
  finding.hint =
      lacks_collective
          ? "Only the good run makes this call."
          : "Check that the loss comes from the DDP wrapper, and that no_sync() has ended.";
  return true;
}

// Findings with one key have one cause, as when every layer has the same wrong epsilon.
std::string KeyOf(const Finding& finding) {
  if (!finding.evidence.empty() && finding.evidence.back().pattern == "another dtype")
    return "dtype";
  if (finding.cause == Cause::kGradient || finding.cause == Cause::kUpdate)
    return finding.evidence.empty() ? finding.summary : std::string(NameOf(finding.cause));
  if (finding.cause == Cause::kSetting || finding.cause == Cause::kParameter)
    return finding.summary;
  const CallName name = ParseCallName(finding.place.name);
  return absl::StrCat(NameOf(finding.cause), " ",
                      name.is_module ? ModuleClassOf(name.stem) : name.stem, " ",
                      static_cast<int>(name.phase), " ",
                      finding.place.source ? finding.place.source->Location() : "");
}

}  // namespace

RankFindings::RankFindings(const Alignment& alignment, const Judgement& judgement,
                           std::vector<Finding> found)
    : findings(std::move(found)),
      messages(MessagesOf(alignment.bad.flow)),
      limit(judgement.limit),
      sent_by_call(judgement.sent_by_call),
      sent_by_parameter(judgement.sent_by_parameter),
      good_gradients(GradientNormsOf(alignment.good.dump)),
      bad_gradients(GradientNormsOf(alignment.bad.dump)) {}

std::vector<RankedFinding> RankFindingsOfStep(
    std::vector<RankFindings> ranks, absl::FunctionRef<bool(const Finding&)> is_set_aside) {
  std::vector<std::vector<Message>> messages;
  messages.reserve(ranks.size());
  for (const RankFindings& rank : ranks) messages.push_back(rank.messages);
  const Exchanges exchanges(messages);
  std::vector<RankedFinding> all;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (Finding& finding : ranks[rank].findings) {
      const bool is_unaveraged = ExplainUnaveragedGradients(ranks, finding);
      if (is_unaveraged || !finding.receipt ||
          finding.receipt->error >
              ranks[rank].limit * ErrorSentTo(ranks, exchanges, rank, *finding.receipt))
        all.push_back({std::move(finding), rank});
    }
  }
  std::ranges::stable_sort(all, {}, [&](const RankedFinding& each) {
    return std::tuple(each.finding.is_borderline(),
                      exchanges.TimeOf(each.rank, each.finding.event));
  });
  std::vector<RankedFinding> independent;
  std::map<std::string, std::size_t> index_by_key;
  // A call that has the same finding on several ranks counts once.
  std::set<std::pair<std::size_t, std::string>> counted;
  for (RankedFinding& each : all) {
    const auto [entry, is_new] = index_by_key.try_emplace(
        absl::StrCat(is_set_aside(each.finding), KeyOf(each.finding)), independent.size());
    const bool is_new_call = counted.emplace(entry->second, each.finding.place.name).second;
    if (is_new) {
      independent.push_back(std::move(each));
    } else if (Finding& first = independent[entry->second].finding;
               is_new_call && first.cause != Cause::kGradient) {
      ++first.repeats;
    }
  }
  return independent;
}

}  // namespace tensortap::analysis
