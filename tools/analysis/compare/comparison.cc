#include "tools/analysis/compare/comparison.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <map>
#include <memory>

#include "absl/strings/str_cat.h"
#include "common/formats/tensor/tensor_file.h"
#include "tools/analysis/compare/tolerance.h"
#include "tools/analysis/compare/unjudged_work.h"
#include "tools/analysis/dumps/coverage.h"
#include "tools/analysis/dumps/dump_reader.h"
#include "tools/analysis/dumps/job_folders.h"
#include "tools/analysis/flow/exchanges.h"

namespace tensortap::analysis {
namespace {

constexpr std::size_t kMaxUnpairedNames = 100;
constexpr double kFarBaseline = 0.05;

// Holds a rank's result until the step's other ranks have been judged.
struct RankResult {
  Drift drift_before;
  Judgement judgement;
};

// msprobe's dumps have no sketches or counts of NaN, so this computes them from the tensor files.
void SketchTensorFiles(Dump& dump) {
  for (Id slot = 0; !dump.files.empty() && slot < dump.slots.size(); ++slot) {
    if (dump.ValueAt(slot).has(Value::kHasCounts) || dump.FileAt(slot).empty()) continue;
    const absl::StatusOr<TensorFile> file = TensorFile::Open(dump.PathOfFileAt(slot));
    if (!file.ok() || file->is_empty() || file->shape() != dump.FormAt(slot).shape) continue;
    const Statistics statistics = file->Describe();
    Value value = dump.ValueAt(slot);
    if (value.has(Value::kHasMean)) value.mean = statistics.mean;
    if (value.has(Value::kHasNorm) && !file->shape().empty()) value.norm = statistics.norm;
    value.nans = static_cast<std::uint32_t>(std::min<std::uint64_t>(statistics.nan_count, kNone));
    value.infinities =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(statistics.inf_count, kNone));
    value.flags |= Value::kHasCounts;
    value.Pack(std::to_array(statistics.sketch));
    dump.slots[slot].value = dump.AddValue(value);
  }
}

absl::StatusOr<std::unique_ptr<Dump>> ReadSide(const std::vector<Source>& sources, bool merges,
                                               const OnBytes& on_bytes, Files files) {
  auto dump =
      merges ? MergeRanks(sources, on_bytes, files) : ReadDump(sources.front(), on_bytes, files);
  if (dump.ok()) SketchTensorFiles(**dump);
  return dump;
}

// The judge is given only msprobe's records, which every dump has.
struct StepRecords {
  std::unique_ptr<Dump> judged;
  std::unique_ptr<Dump> own;
};

absl::StatusOr<StepRecords> ReadStep(const std::vector<Source>& sources, const OnBytes& on_bytes) {
  auto judged = ReadSide(sources, sources.size() > 1, on_bytes, Files::kMsprobes);
  if (!judged.ok()) return judged.status();
  auto own = ReadSide(sources, sources.size() > 1, on_bytes, Files::kOwn);
  if (!own.ok()) return own.status();
  (*own)->level = (*judged)->level;  // Only dump.json gives the level.
  AddEachOnce(UnjudgedWorkOf(**own), (*judged)->unseen);
  return StepRecords{*std::move(judged), *std::move(own)};
}

absl::StatusOr<Baseline> ReadBaseline(const Run& run, const Dump& good, const OnBytes& on_bytes) {
  std::vector<Source> sources = run.names_step ? run.sources : run.RanksOf(good.step);
  if (!good.is_merged && !run.names_rank)
    std::erase_if(sources, [&](const Source& source) { return source.rank != good.rank; });
  if (sources.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The baseline \"", run.path, "\" has no step ", good.step, " of rank ", good.rank,
        ". Dump it with the good run's config, or choose with --step and --rank."));
  }
  const auto second = ReadSide(sources, good.is_merged, on_bytes, Files::kMsprobes);
  if (!second.ok()) return second.status();
  return Baseline(good, **second);
}

UnpairedCalls UnpairedCallsOf(const Side& side) {
  UnpairedCalls unpaired;
  for (const auto [call, is_end] : side.dump.events) {
    if (is_end || !side.IsUnpaired(call)) continue;
    if (++unpaired.count <= kMaxUnpairedNames) unpaired.names.push_back(side.dump.NameOf(call));
  }
  return unpaired;
}

PairSummary Summarise(const Alignment& alignment, const Judgement& judgement) {
  const Dump& bad = alignment.bad.dump;
  PairSummary summary;
  summary.step = bad.step;
  summary.rank = bad.rank;
  summary.only_good = UnpairedCallsOf(alignment.good);
  summary.only_bad = UnpairedCallsOf(alignment.bad);
  summary.rewrites = judgement.rewrites;
  for (const auto [call, is_end] : bad.events) {
    const Score& score = judgement.scores[call];
    if (!is_end || score.state == Score::State::kUncompared) continue;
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

void AddOnce(std::vector<std::string>& lines, const std::string& line) {
  AddEachOnce({line}, lines);
}

void NoteUncompared(const std::vector<std::string>& parts, Comparison& comparison) {
  for (const std::string& what : parts) AddOnce(comparison.notes, "Not compared: " + what);
}

void NoteLimits(const Alignment& alignment, const PairSummary& summary, Comparison& comparison) {
  const Dump& good = alignment.good.dump;
  const Dump& bad = alignment.bad.dump;
  for (const Dump* dump : {&good, &bad}) {
    for (const std::string& gap : GapsOf(*dump))
      comparison.gaps.push_back(absl::StrCat(dump->file, " is incomplete: ", gap));
    NoteUncompared(ExclusionsOf(*dump), comparison);
    NoteUncompared(dump->unseen, comparison);
    if (dump->is_merged)
      AddOnce(comparison.notes,
              "The ranks' shards were merged for the comparison. Tensors that differ between ranks "
              "and are not DTensors were not compared.");
    if (!dump->is_ours && dump->files.empty() && dump->record_count > 0) {
      AddOnce(comparison.notes,
              "One of the dumps has no sketches, so reordered elements or a single wrong element "
              "can go unnoticed. Record both runs with tensortap to detect those.");
    }
  }
  if (good.level == "state" || bad.level == "state") {
    return AddOnce(
        comparison.gaps,
        "A dump of the level state has no calls, and `compare` judges only calls. Record "
        "both runs at the level mix or L0. `tensortap show --parameters` lists the state.");
  }
  if (good.level != bad.level)
    AddOnce(comparison.notes, absl::StrCat("The levels are ", good.level, " and ", bad.level,
                                           ", so only what both record was compared."));
  const std::uint64_t unpaired = std::min(summary.only_good.count, summary.only_bad.count);
  if (summary.compared == 0 || (unpaired > 4 * summary.compared && alignment.is_one_framework())) {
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

// Only an exact comparison needs the checksums for its verdict.
void NoteUnconfirmedCalls(const Strictness& strictness, Comparison& comparison) {
  if (std::ranges::all_of(comparison.pairs,
                          [](const PairSummary& pair) { return pair.unconfirmed == 0; }))
    return;
  (strictness.is_exact ? comparison.gaps : comparison.notes)
      .emplace_back(
          "The bfloat16 checksums can't be compared, because msprobe 26 computes them from "
          "different bytes than msprobe 8.1.2 and earlier versions of tensortap do. Record one of "
          "the runs with this version of tensortap, which stores both kinds.");
}

// Reports the first collective whose result has more error than the senders' noise explains.
void JudgeReceivedErrors(const Exchanges& exchanges,
                         const std::vector<std::vector<Message>>& messages, std::size_t rank,
                         std::vector<RankResult>& ranks) {
  Judgement& judgement = ranks[rank].judgement;
  absl::flat_hash_map<Id, double> noises;
  for (std::size_t i = 0; i < messages[rank].size() && !judgement.received_errors.empty(); ++i) {
    for (const Exchanges::Member sender : exchanges.SendersTo({rank, i})) {
      const auto& sent = ranks[sender.rank].judgement.sent_noise;
      const auto found = sent.find(messages[sender.rank][sender.message].call);
      if (sender.rank == rank || found == sent.end()) continue;
      double& noise = noises[messages[rank][i].call];
      noise = std::max(noise, found->second);
    }
  }
  for (ReceivedError& received : judgement.received_errors) {
    const auto found = noises.find(received.call);
    const double noise = found == noises.end() ? 2 * received.rounding : found->second;
    if (received.error <= (received.rounding + kGrowth * noise) * received.cancellation) continue;
    if (!judgement.first || received.finding.event < judgement.first->event)
      judgement.first = std::move(received.finding);
    return;
  }
}

absl::Status CompareStep(const StepPair& step, const ComparisonOptions& options,
                         std::map<std::int64_t, Drift>& drifts, UnmatchedNames& unmatched,
                         Comparison& comparison) {
  std::vector<RankResult> ranks(step.ranks.size());
  std::vector<std::vector<Message>> messages;
  for (const DumpPair& pair : step.ranks) {
    RankResult& result = ranks[messages.size()];
    Drift& drift = drifts[pair.bad.front().rank];
    result.drift_before = drift;
    absl::Status status =
        JudgePair(pair, options, drift, [&](const Alignment& alignment, Judgement& judgement) {
          NoteLimits(alignment, comparison.pairs.emplace_back(Summarise(alignment, judgement)),
                     comparison);
          if (!judgement.first) AddEachOnce(judgement.gaps, comparison.gaps);
          if (judgement.baseline_error > kFarBaseline) {
            AddOnce(comparison.notes,
                    "The baseline is itself far from the good run, so it can hide faults. Check "
                    "that it is a good run too.");
          }
          unmatched.RemoveMatches(alignment.bad.dump);
          if (options.on_pair) options.on_pair(alignment, judgement);
          messages.push_back(MessagesOf(alignment.bad.flow));
          judgement.scores = std::vector<Score>();
          result.judgement = std::move(judgement);
        });
    if (!status.ok()) return status;
  }
  const Exchanges exchanges(messages);
  std::size_t focus = 0;
  std::optional<std::uint64_t> earliest;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    JudgeReceivedErrors(exchanges, messages, rank, ranks);
    const std::optional<Finding>& finding = ranks[rank].judgement.first;
    if (!finding || (earliest && exchanges.TimeOf(rank, finding->event) >= *earliest)) continue;
    earliest = exchanges.TimeOf(rank, finding->event);
    focus = rank;
  }
  if (ranks.empty() || comparison.first) return absl::OkStatus();
  comparison.first = std::move(ranks[focus].judgement.first);
  comparison.focus = step.ranks[focus];
  comparison.focus_drift = std::move(ranks[focus].drift_before);
  return absl::OkStatus();
}

// A comparison reads one folder of each run, so it reports the others that their jobs wrote.
// This adds a gap for each diverted folder of the job of `run`, and a note for each of its earlier
// attempts and each job that overlapped it. It leaves out `other`, the run that `run` is compared
// with.
void MentionOtherFolders(const Run& run, const Run& other, Comparison& comparison) {
  const auto mention = [&](const std::vector<std::string>& folders, std::string_view content,
                           std::vector<std::string>& lines) {
    for (const std::string& folder : folders) {
      const std::string path = std::filesystem::path(run.path) / folder;
      std::error_code error;
      if (std::filesystem::equivalent(path, other.path, error)) continue;
      if (!Run::Find(path, run.selection).ok()) continue;
      lines.push_back(absl::StrCat("Not compared: ", path, ", which holds ", content,
                                   ". Give that folder to compare it."));
    }
  };
  const JobFolders folders = JobFolders::Find(run.path);
  mention(folders.diverted, "more steps of the same job", comparison.gaps);
  mention(folders.earlier_attempts, "an earlier attempt of the same job", comparison.notes);
  mention(folders.overlapping_jobs, "another job that ran at the same time", comparison.notes);
}

}  // namespace

absl::Status JudgePair(const DumpPair& pair, const ComparisonOptions& options, Drift& drift,
                       const PairVisitor& visit) {
  auto reading =
      std::async(std::launch::async, [&] { return ReadStep(pair.good, options.on_bytes); });
  const auto bad = ReadStep(pair.bad, options.on_bytes);
  const auto good = reading.get();
  if (!good.ok()) return good.status();
  if (!bad.ok()) return bad.status();
  const auto baseline = options.baseline
                            ? ReadBaseline(*options.baseline, *good->judged, options.on_bytes)
                            : Baseline();
  if (!baseline.ok()) return baseline.status();
  const Alignment alignment(*good->judged, *bad->judged, options.mapping);
  Judgement judgement = JudgeStep(alignment, options.strictness, *baseline, drift);
  judgement.gaps = CheckUnjudgedWork(*good->own, *bad->own, options.strictness, drift);
  visit(alignment, judgement);
  return absl::OkStatus();
}

absl::StatusOr<Comparison> CompareRuns(const Run& good, const Run& bad,
                                       const ComparisonOptions& options) {
  Comparison comparison;
  comparison.good_path = good.path;
  comparison.bad_path = bad.path;
  std::map<std::int64_t, Drift> drifts;
  UnmatchedNames unmatched(options.mapping);
  MentionOtherFolders(good, bad, comparison);
  MentionOtherFolders(bad, good, comparison);
  for (const Coverage& coverage : {CoverageOf(good, &bad), CoverageOf(bad, &good)}) {
    AddEachOnce(coverage.gaps, comparison.gaps);
    NoteUncompared(coverage.exclusions, comparison);
  }
  for (const StepPair& step : PairRuns(good, bad)) {
    comparison.gaps.insert(comparison.gaps.end(), step.gaps.begin(), step.gaps.end());
    if (absl::Status status = CompareStep(step, options, drifts, unmatched, comparison);
        !status.ok())
      return status;
    if (comparison.first && !options.continues_after_divergence) break;
  }
  if (comparison.pairs.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", good.path, "\" and \"", bad.path,
                     "\" have no step and rank in common. To compare steps or ranks that have "
                     "different numbers, give the folder of each."));
  }
  NoteUnconfirmedCalls(options.strictness, comparison);
  if (std::string note = unmatched.Sentence(); !note.empty())
    comparison.notes.push_back(std::move(note));
  if (const PairSummary& pair = comparison.pairs.front();
      pair.step > 0 && pair.identical + pair.unconfirmed < pair.compared) {
    comparison.notes.push_back(
        absl::StrCat("The first step compared is ", comparison.pairs.front().step,
                     ". Rounding errors may have built up in the steps before it, so the weights "
                     "were allowed to differ by 5%."));
  }
  return comparison;
}

}  // namespace tensortap::analysis
