#include "daemon/dump/step_recorder.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/formats/json/json_text.h"
#include "daemon/ring/byte_reader.h"
#include "proto/abi/lack_kinds.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxParameterBytes = std::size_t{32} << 20;
constexpr std::size_t kMaxUnseenKinds = 1000;
constexpr std::size_t kMaxUnseenBytes = 1000;
constexpr std::size_t kMaxMissingKinds = 100;
constexpr char kUnseenUpdate[] =
    "An update of the weights is not recorded, because it was made by hand, by a class that is no "
    "optimizer of the framework, or inside a compiled graph.";

// At level L2 the device picks the kernels that overflow, and one may leave only finite numbers.
bool KeepsOnlyOverflows(const Gate& gate) {
  return gate.task == Task::kOverflowCheck && gate.level != Level::kKernels;
}

}  // namespace

StepRecorder::StepRecorder(Options options)
    : run_(options.run),
      selection_(std::move(options.selection)),
      bench_(std::move(options.bench)),
      output_(std::move(options.output)),
      entries_(output_, run_.tally, options.listeners, KeepsOnlyOverflows(selection_->gate)),
      context_{.gate = selection_->gate,
               .definitions = run_.definitions,
               .filter = selection_->filter,
               .filter_report = selection_->report,
               .values = run_.values,
               .entries = entries_,
               .tally = run_.tally,
               .watch = options.watch,
               .bench = bench_.get(),
               .marks_non_finite = selection_->config.task() == v1::Config::TASK_NAN_CHECK},
      calls_(context_),
      state_(context_),
      fragile_calls_(options.listeners.source.rank, options.listeners.source.step) {
  selection_->filter.BeginStep();
  run_.values.set_checksums_are_xor(selection_->gate.checksums == Checksums::kXor);
  if (bench_ != nullptr && bench_->problem()) AddMissing(*bench_->problem());
}

void StepRecorder::Apply(RecordKind kind, std::string_view record) {
  switch (kind) {
    case RecordKind::kUnseen:
      return AddUnseen(record);
    case RecordKind::kMissing:
      return AddMissing(record.substr(0, kMaxUnseenBytes));
    case RecordKind::kState:
      return state_.Add(record);
    case RecordKind::kPass:
      return context_.passes.Set(ByteReader(record).Read<PassRecord>());
    case RecordKind::kCutShort:
      cut_short_ = record.substr(0, kMaxUnseenBytes);
      return;
    default:
      return ApplyValues(kind, record);
  }
}

void StepRecorder::ApplyValues(RecordKind kind, std::string_view record) {
  if (context_.gate.level == Level::kDebug) {
    if (kind == RecordKind::kDebugEntry) AddSavedValue(record);
    return;
  }
  switch (kind) {
    case RecordKind::kEnter:
      return calls_.Enter(record);
    case RecordKind::kExit:
      return calls_.Exit(record);
    case RecordKind::kParameterSlots:
      return AddParameterSlots(record);
    case RecordKind::kParameterGradient:
      return AddParameterGradient(record);
    case RecordKind::kCheckRow:
      if (!fragile_calls_.Add(CheckRow(record, run_.definitions, run_.device))) {
        entries_.CountOverLimit();
      }
      return;
    default:
      return;
  }
}

void StepRecorder::AddMissing(std::string_view sentence) {
  std::string key(sentence);
  if (missing_.size() >= kMaxMissingKinds && !missing_.contains(key)) {
    key = "More kinds of data are missing than the manifest can list.";
  }
  if (++missing_[key] == 1 && run_.missing_said < kMaxMissingKinds) {
    run_.missing_said += run_.notices.SayOnce(key, key) ? 1 : 0;
  }
}

void StepRecorder::AddParameterSlots(std::string_view record) {
  ByteReader reader(record);
  const std::uint32_t module = reader.Read<ParameterSlotsRecord>().module;
  if (!context_.filter.WantsRecord(Direction::kBackward) || parameters_.contains(module)) return;

  std::vector<Parameter> names;
  text_ = absl::StrCat("\"", run_.definitions.escaped_name(module), ".parameters_grad\"");
  reader.Skip(ValueTag::kList);
  while (reader.Skip(ValueTag::kText)) {
    const std::string_view name = reader.ReadText();
    parameter_bytes_ += sizeof(Parameter) + name.size();
    if (parameter_bytes_ > kMaxParameterBytes) {
      entries_.CountOverLimit();
      return;
    }
    names.push_back({.name = std::string(name)});
    text_ += '\n';
    AppendQuoted(name, text_);
  }
  entries_.WriteGradientSlots(EntryKey(EntryKind::kGradients, module, 0),
                              static_cast<std::uint32_t>(names.size()), text_);
  parameters_[module] = std::move(names);
}

void StepRecorder::AddParameterGradient(std::string_view record) {
  ByteReader reader(record);
  const auto [module, slot] = reader.Read<ParameterGradientRecord>();
  const std::uint64_t order = context_.next_event++;
  const bool is_kept = context_.filter.KeepsParameterGradient(module);
  const auto names = parameters_.find(module);
  if (!is_kept || names == parameters_.end() || slot >= names->second.size()) return;

  Parameter& parameter = names->second[slot];
  const std::string stem =
      context_.filter.SavesParameterGradient(module)
          ? absl::StrCat(run_.definitions.names().text(module), ".parameters_grad.", parameter.name)
          : "";
  ValueFindings findings;
  text_.clear();
  run_.values.Append(reader, {.file_stem = stem, .order = order, .earlier = parameter.passes},
                     findings, text_);
  parameter.gradient_norm = findings.largest_norm;
  if (context_.saves_only_findings() && !(context_.marks_non_finite && findings.has_non_finite)) {
    entries_.WithdrawFiles(findings, text_);
  }
  ++parameter.passes.count;
  if (findings.has_non_finite) ++parameter.passes.non_finite;
  if (!entries_.Admit(findings)) return;
  const std::string quoted_name =
      absl::StrCat("\"", run_.definitions.escaped_name(module), ".parameters_grad\"");
  if (context_.watch != nullptr) {
    context_.watch->Observe({.findings = findings,
                             .quoted_name = quoted_name,
                             .name = module,
                             .stack = 0,
                             .direction = Direction::kBackward,
                             .is_module = true,
                             .was_given_non_finite = false});
  }
  entries_.WriteGradient(EntryKey(EntryKind::kGradients, module, 0), slot, quoted_name,
                         parameter.name, text_, findings);
}

void StepRecorder::AddSavedValue(std::string_view record) {
  ByteReader reader(record);
  const auto entry = reader.Read<DebugEntryRecord>();
  const EntryKind kind = entry.is_gradient != 0 ? EntryKind::kSavedGradient : EntryKind::kSaved;
  SavedSeries& series = SeriesOf(kind, entry.name);
  const bool is_new = entry.index >= series.count;
  if (is_new) series.count = std::uint64_t{entry.index} + 1;

  const std::string name = absl::StrCat(series.stem, ".", entry.index, ".debug");
  text_ = Quoted(name);
  if (is_new) ++run_.tally.calls;
  run_.tally.last_call = text_;
  text_ += ':';
  ValueFindings findings;
  run_.values.Append(
      reader, {.file_stem = context_.gate.task == Task::kTensor ? std::string_view(name) : ""},
      findings, text_);
  entries_.WriteRecord(EntryKey(kind, entry.name, entry.index),
                       is_new ? EntryWriter::Placement::kNew : EntryWriter::Placement::kReplaces,
                       text_, findings);
}

// A value saved as "w_grad" and the gradient of one saved as "w" would share their names.
StepRecorder::SavedSeries& StepRecorder::SeriesOf(EntryKind kind, std::uint32_t name) {
  const auto [found, is_new] = saved_series_.try_emplace(EntryKey(kind, name, 0));
  SavedSeries& series = found->second;
  if (!is_new) return series;
  const std::string wanted = absl::StrCat(run_.definitions.names().text(name),
                                          kind == EntryKind::kSavedGradient ? "_grad" : "");
  series.stem = wanted;
  for (int number = 2; !saved_stems_.insert(series.stem).second; ++number) {
    series.stem = absl::StrCat(wanted, "~", number);
  }
  return series;
}

void StepRecorder::AddUnseen(std::string_view record) {
  ByteReader reader(record);
  const std::uint32_t stack = reader.Read<UnseenRecord>().stack;
  std::pair key(std::string(reader.rest().substr(0, kMaxUnseenBytes)),
                run_.definitions.Location(stack));
  // These two kinds also mean that data was lost. They stay in the list of unseen work as well,
  // because only that list gives their place in the script.
  const UnseenKind kind = KindOfUnseen(key.first);
  if (kind == UnseenKind::kOverLimit) entries_.CountOverLimit();
  if (kind == UnseenKind::kFailure) AddMissing(key.first);
  if (unseen_.size() >= kMaxUnseenKinds && !unseen_.contains(key)) {
    key = {"More kinds of work ran unseen than the manifest can list.", ""};
  }
  ++unseen_[key];
}

absl::Status StepRecorder::Commit() {
  calls_.JournalOpenCalls();
  return output_.Commit();
}

absl::Status StepRecorder::first_write_error() { return output_.tensors().first_error(); }

void StepRecorder::AnnounceUnmatched() {
  if (context_.gate.level != Level::kDebug) selection_->report.Announce(run_.notices);
}

void StepRecorder::AddFinalFindings(Manifest& manifest) {
  if (context_.gate.level == Level::kDebug) return;
  manifest.unmatched_filters = selection_->report.Unmatched();
}

absl::Status StepRecorder::Publish(Manifest manifest, bool is_recording) {
  calls_.JournalOpenCalls();
  if (is_recording) {
    manifest.missing.insert(
        manifest.missing.begin(),
        {.reason = kGapInProgress, .detail = "Recording is on, and the files are not up to date."});
  } else {
    AddFinalFindings(manifest);
  }
  for (const auto& [sentence, count] : missing_) {
    manifest.missing.push_back({.reason = kGapNotRecorded, .detail = sentence, .count = count});
  }
  if (cut_short_) manifest.missing.push_back({.reason = kGapCutShort, .detail = *cut_short_});
  if (bench_ != nullptr && run_.tally.at_overflow_limit()) {
    manifest.missing.push_back(
        {.reason = kGapCutShort,
         .detail = "Recording ended here, because `diff_nums` was reached."});
  }
  entries_.AppendGaps(calls_.ClaimFilesOfOpenCalls(), manifest.missing);
  if (context_.gate.task == Task::kOverflowCheck) {
    manifest.overflow_check = {.calls_checked = entries_.calls_checked(),
                               .reached_limit = run_.tally.at_overflow_limit()};
  }
  for (const auto& [key, count] : unseen_) {
    manifest.unseen.push_back({.what = key.first, .where = key.second, .count = count});
  }
  if (state_.has_unseen_update()) {
    manifest.unseen.push_back({.what = kUnseenUpdate, .where = "", .count = 1});
  }
  absl::Status status;
  if (output_.folder() != nullptr) status = fragile_calls_.Write(*output_.folder(), run_.notices);
  if (!status.ok()) {
    manifest.missing.push_back({.reason = kGapWriteError, .detail = std::string(status.message())});
  }
  status.Update(output_.Publish(std::move(manifest)));
  return status;
}

v1::StepSummary StepRecorder::Summary() {
  v1::StepSummary summary = entries_.summary();
  summary.set_complete(output_.is_complete());
  for (const auto& [module, parameters] : parameters_) {
    for (const Parameter& parameter : parameters) {
      if (parameter.gradient_norm < 0) continue;
      summary.set_gradient_norm(std::hypot(summary.gradient_norm(), parameter.gradient_norm));
    }
  }
  return summary;
}

}  // namespace tensortap
