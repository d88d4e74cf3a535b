#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/formats/json/json_document.h"
#include "tools/analysis/compare/task_dumps.h"
#include "tools/analysis/report/output_file.h"
#include "tools/analysis/report/reports.h"
#include "tools/analysis/report/text_page.h"
#include "tools/analysis/token_page/token_page.h"

namespace tensortap::analysis {
namespace {

constexpr std::string_view kPage =
#include "tools/analysis/report/page.inc"
    ;
constexpr std::string_view kDataMark = "<!--data-->";
constexpr int kMaxSlots = 8;
// In a dump with more records than this, only the calls that differ have their tensors listed.
constexpr Id kManyRecords = 150'000;
// These states continue the numbering of Score::State, both here and in calls.js.
constexpr int kOnlyBad = 4;
constexpr int kOnlyGood = 5;

// Escapes <, so that no text can end the script element that holds the JSON.
std::string EscapeForScript(std::string_view json) {
  return absl::StrReplaceAll(json, {{"<", "\\u003c"}});
}

std::string TextOf(std::vector<Frame> frames) {
  std::string text;
  for (Frame& frame : frames) {
    frame.file = ShortPath(frame.file);
    absl::StrAppend(&text, frame.Location(), "\n    ", frame.code, "\n");
  }
  return text;
}

// Returns a JSON list with the source lines of each finding, and then of each that was set aside.
std::string SourcesOf(const Comparison& comparison) {
  std::vector<std::string> sources;
  for (const std::vector<Finding>* findings : {&comparison.findings, &comparison.set_aside}) {
    for (const Finding& finding : *findings)
      sources.push_back(QuoteJson(TextOf(FramesToShow(finding.place))));
  }
  return absl::StrCat("[", absl::StrJoin(sources, ","), "]");
}

// Each call is [name, state, error, allowed, module, source, stack, partner, [slot, good, bad,
// ...]], in which texts are indices into "texts".
class CallList {
 public:
  CallList(const Alignment& alignment, const Judgement& judgement, OutputFile& file)
      : alignment_(alignment),
        good_(alignment.good.dump),
        bad_(alignment.bad.dump),
        judgement_(judgement),
        file_(file) {
    texts_.Intern("");
  }

  void Write() {
    file_.Append(absl::StrCat(R"("step":)", bad_.step, R"(,"rank":)", bad_.rank, R"(,"calls":[)"));
    absl::flat_hash_map<Id, std::vector<Id>> missing_after;
    Id last = kNone;
    for (const auto [call, is_end] : good_.events) {
      if (!is_end) continue;
      if (alignment_.good.IsUnpaired(call)) missing_after[last].push_back(call);
      if (alignment_.good.partners[call] < bad_.record_count) last = alignment_.good.partners[call];
    }
    for (const Id call : missing_after[kNone]) AddUnpaired(good_, call, kOnlyGood);
    for (const auto [call, is_end] : bad_.events) {
      if (!IsListedAt(call, is_end)) continue;
      alignment_.bad.partners[call] < good_.record_count
          ? AddPair(call)
          : AddUnpaired(bad_, call, alignment_.bad.IsUnpaired(call) ? kOnlyBad : 0);
      if (const auto found = missing_after.find(call); found != missing_after.end()) {
        for (const Id each : found->second) AddUnpaired(good_, each, kOnlyGood);
      }
    }
    file_.Append(R"(],"texts":[)");
    for (Id id = 0; id < texts_.size(); ++id)
      file_.Append(absl::StrCat(id == 0 ? "" : ",\n", EscapeForScript(QuoteJson(texts_[id]))));
    file_.Append("]");
  }

 private:
  // A call is listed where it ends, and an entry of the state only if it was compared.
  [[nodiscard]] bool IsListedAt(Id call, bool is_end) const {
    if (!is_end && bad_.calls[call].end != kNone) return false;
    return !bad_.calls[call].is_state() ||
           judgement_.scores[call].state != Score::State::kUncompared;
  }

  struct StackTexts {
    Id source = 0;
    Id stack = 0;
  };

  StackTexts StackTextsOf(const Dump& dump, Id call) {
    const Id stack = StackOf(dump, call);
    if (stack == kNone) return {};
    const auto [entry, is_new] = stacks_.try_emplace({&dump, stack});
    if (!is_new) return entry->second;
    const Place place = Place::Of(dump, call);
    std::vector<Frame> frames(place.stack.size());
    std::ranges::transform(place.stack, frames.begin(), Frame::Parse);
    return entry->second = {.source = texts_.Intern(TextOf(FramesToShow(place))),
                            .stack = texts_.Intern(TextOf(std::move(frames)))};
  }

  void AddSlot(Id good, Id bad) {
    const auto describe = [&](const Dump& dump, Id slot) {
      return slot == kNone ? 0 : texts_.Intern(DescribeValue(dump, slot));
    };
    absl::StrAppend(&slots_, slots_.empty() ? "" : ",",
                    texts_.Intern(bad != kNone ? bad_.PathAt(bad) : good_.PathAt(good)), ",",
                    describe(good_, good), ",", describe(bad_, bad));
  }

  void AddPair(Id call) {
    const Score& score = judgement_.scores[call];
    alignment_.PairSlots(call, pairs_);
    int inputs = 0;
    int outputs = 0;
    for (const auto [good, bad] : pairs_) {
      if (bad_.record_count > kManyRecords && score.state != Score::State::kDiffers) break;
      if (++(bad != kNone && bad_.IsOutputAt(bad) ? outputs : inputs) <= kMaxSlots)
        AddSlot(good, bad);
    }
    const std::string partner = good_.NameOf(alignment_.bad.partners[call]);
    constexpr int kEqualStatistics = 6;  // This is its index in the STATES of calls.js.
    const bool is_unconfirmed = score.state == Score::State::kIdentical && score.is_unconfirmed;
    Add(bad_, call, is_unconfirmed ? kEqualStatistics : static_cast<int>(score.state), score,
        partner == bad_.NameOf(call) ? 0 : texts_.Intern(partner));
  }

  void AddUnpaired(const Dump& dump, Id call, int state) {
    for (const Id slot : dump.SlotsOf(call) | std::views::take(kMaxSlots))
      &dump == &good_ ? AddSlot(slot, kNone) : AddSlot(kNone, slot);
    Add(dump, call, state, {}, 0);
  }

  void Add(const Dump& dump, Id call, int state, const Score& score, Id partner) {
    const Id owner = dump.OwnerOf(call);
    const std::string_view module = owner == kNone                ? std::string_view()
                                    : dump.calls[owner].is_module ? ModulePathOf(dump.StemOf(owner))
                                                                  : dump.StemOf(owner);
    const auto [source, stack] = StackTextsOf(dump, call);
    const auto finite = [](float number) { return std::isfinite(number) ? number : 1e30F; };
    file_.Append(absl::StrCat(
        std::exchange(separator_, ",\n"), "[", texts_.Intern(dump.NameOf(call)), ",", state, ",",
        finite(score.error), ",", finite(score.allowed), ",", texts_.Intern(module), ",", source,
        ",", stack, ",", partner, ",[", slots_, "]]"));
    slots_.clear();
  }

  const Alignment& alignment_;
  const Dump& good_;
  const Dump& bad_;
  const Judgement& judgement_;
  OutputFile& file_;
  Strings texts_;
  absl::flat_hash_map<std::pair<const Dump*, Id>, StackTexts> stacks_;
  std::vector<SlotPair> pairs_;
  std::string slots_;
  std::string_view separator_;
};

}  // namespace

absl::Status WriteHtmlReport(const Comparison& comparison, const ComparisonOptions& options,
                             const std::string& path) {
  if (comparison.tokens != nullptr) {
    const Finding* const first = comparison.findings.empty() ? nullptr : comparison.findings.data();
    return WriteOutputFile(path, TokenPage(*comparison.tokens, first, TextReport(comparison)));
  }
  OutputFile file(path);
  const std::size_t mark = kPage.find(kDataMark);
  file.Append(kPage.substr(0, mark));
  file.Append(EscapeForScript(absl::StrCat(R"({"headline":)", QuoteJson(HeadlineOf(comparison)),
                                           R"(,"sources":)", SourcesOf(comparison), R"(,"report":)",
                                           JsonReport(comparison), ",")));
  const absl::StatusOr<TaskDumps> dumps = TaskDumps::Read(comparison.focus, options);
  if (!dumps.ok()) return dumps.status();
  const Alignment alignment(*dumps->good, *dumps->bad, options.mapping);
  History history = comparison.focus_history;
  const Judgement judgement = dumps->Judge(alignment, history);
  CallList(alignment, judgement, file).Write();
  file.Append("}");
  file.Append(kPage.substr(mark + kDataMark.size()));
  return file.Finish();
}

}  // namespace tensortap::analysis
