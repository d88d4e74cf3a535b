#include <nlohmann/json.hpp>

#include "tools/analysis/report/reports.h"
#include "tools/analysis/tokens/token_verdict.h"

namespace tensortap::analysis {
namespace {

using Tree = nlohmann::ordered_json;

Tree OrNull(const std::string& text) { return text.empty() ? Tree() : Tree(text); }

template <typename Type>
Tree OrNull(const std::optional<Type>& value) {
  return value ? Tree(*value) : Tree();
}

Tree TreeOf(const Place& place) {
  Tree source;
  if (const std::optional<Frame>& frame = place.source) {
    source = {{"file", frame->file},
              {"line", frame->line},
              {"function", frame->function},
              {"code", frame->code}};
  }
  return {{"step", place.step},
          {"rank", place.rank},
          {"name", place.name},
          {"dump", place.file},
          {"module", OrNull(place.module)},
          {"parents", place.parents},
          {"source", source},
          {"stack", place.stack}};
}

Tree TreeOf(const Finding& finding) {
  Tree tree = TreeOf(finding.place);
  tree["cause"] = NameOf(finding.cause);
  tree["summary"] = finding.summary;
  tree["token"] = OrNull(finding.token);
  tree["sequence"] = OrNull(finding.sequence);
  tree["parameter"] = OrNull(finding.parameter);
  tree["borderline"] = finding.is_borderline();
  tree["repeats"] = finding.repeats;
  tree["partner"] = finding.partner ? Tree(finding.partner->name) : Tree();
  tree["input_error"] = OrNull(finding.input_error);
  tree["reaches"] = OrNull(finding.reaches);
  tree["hint"] = OrNull(finding.hint);
  Tree& list = tree["evidence"] = Tree::array();
  for (const Evidence& each : finding.evidence) {
    list.push_back({{"call", each.call},
                    {"slot", each.slot},
                    {"good", each.good},
                    {"bad", each.bad},
                    {"error", OrNull(each.error)},
                    {"allowed", each.error ? Tree(each.allowed) : Tree()},
                    {"pattern", OrNull(each.pattern)}});
  }
  return tree;
}

Tree TreeOf(const UnpairedCalls& unpaired) {
  return {{"count", unpaired.count}, {"names", unpaired.names}};
}

Tree TreeOf(const std::vector<Finding>& findings) {
  Tree list = Tree::array();
  for (const Finding& finding : findings) list.push_back(TreeOf(finding));
  return list;
}

Tree TreeOf(const ResultErrors& results) {
  return {{"last_result", OrNull(results.last_result)},
          {"outputs", OrNull(results.outputs)},
          {"loss", OrNull(results.loss)},
          {"gradients", OrNull(results.gradients)},
          {"updates", OrNull(results.updates)},
          {"weights", OrNull(results.weights)}};
}

// A NaN is written as null.
Tree TreeOf(const TokenSummary& summary) {
  Tree sequences = Tree::array();
  for (const SequenceSummary& each : summary.sequences) {
    std::vector<double> gaps = each.bad_log_probs;
    for (std::size_t place = 0; place < gaps.size(); ++place)
      gaps[place] -= each.good_log_probs[place];
    sequences.push_back({{"sequence", each.good_number},
                         {"bad_sequence", each.bad_number},
                         {"ids", each.ids},
                         {"good_log_probs", each.good_log_probs},
                         {"bad_log_probs", each.bad_log_probs},
                         {"log_prob_gaps", gaps}});
  }
  const LogProbGaps gaps = summary.Gaps();
  return {{"compared", summary.tokens},
          {"mean_gap", gaps.count == 0 ? Tree() : Tree(gaps.mean)},
          {"largest_gap", gaps.count == 0 ? Tree() : Tree(gaps.largest)},
          {"sequences", sequences}};
}

std::string Print(const Tree& tree) {
  return tree.dump(1, ' ', true, Tree::error_handler_t::replace) + "\n";
}

}  // namespace

std::string JsonReport(const Comparison& comparison) {
  Tree pairs = Tree::array();
  for (const PairSummary& pair : comparison.pairs) {
    pairs.push_back({{"step", pair.step},
                     {"rank", pair.rank},
                     {"compared", pair.compared},
                     {"identical", pair.identical},
                     {"unconfirmed", pair.unconfirmed},
                     {"differing", pair.differing},
                     {"largest_rounding", pair.largest_rounding},
                     {"first_unequal", OrNull(pair.first_unequal)},
                     {"only_good", TreeOf(pair.only_good)},
                     {"only_bad", TreeOf(pair.only_bad)},
                     {"rewrites", pair.rewrites},
                     {"results", TreeOf(pair.results)}});
  }
  Tree settings = Tree::array();
  for (const SettingDifference& each : comparison.settings)
    settings.push_back({{"name", each.name}, {"good", each.good}, {"bad", each.bad}});
  Tree layers = Tree::array();
  for (const LayerError& layer : comparison.layers) {
    layers.push_back({{"module", layer.module},
                      {"input", layer.input},
                      {"output", layer.output},
                      {"added", layer.added()}});
  }
  const std::vector<Finding>& findings = comparison.findings;
  return Print({{"diverged", OrNull(comparison.diverged())},
                {"first", findings.empty() ? Tree() : TreeOf(findings.front())},
                {"findings", TreeOf(findings)},
                {"set_aside", TreeOf(comparison.set_aside)},
                {"results", TreeOf(comparison.Results())},
                {"settings", settings},
                {"layers", layers},
                {"tokens", comparison.tokens == nullptr ? Tree() : TreeOf(*comparison.tokens)},
                {"good", comparison.good_path},
                {"bad", comparison.bad_path},
                {"gaps", comparison.gaps},
                {"notes", comparison.notes},
                {"dumps", pairs}});
}

std::string JsonReport(const NanSearch& search) {
  Tree first;
  if (const std::optional<NanOrigin>& origin = search.first) {
    constexpr std::array<std::string_view, 5> kKinds = {"computed", "received", "input",
                                                        "parameter", "changed"};
    first = TreeOf(origin->place);
    first["what"] = origin->what;
    first["parameter"] = OrNull(origin->parameter);
    first["cause"] = kKinds.at(static_cast<std::size_t>(origin->kind));
    first["summary"] = origin->summary;
    first["reaches"] = OrNull(origin->reaches);
    for (const SlotValue& each : origin->values) first["values"][each.slot] = each.value;
  }
  Tree later = Tree::array();
  for (const Place& place : search.later)
    later.push_back({{"step", place.step}, {"rank", place.rank}, {"name", place.name}});
  return Print({{"found", OrNull(search.found())},
                {"first", first},
                {"folder", OrNull(search.folder)},
                {"later", later},
                {"records", search.records},
                {"masks", search.masks},
                {"gaps", search.gaps},
                {"notes", search.notes}});
}

}  // namespace tensortap::analysis
