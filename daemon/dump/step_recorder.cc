#include "daemon/dump/step_recorder.h"

#include <algorithm>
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

constexpr std::string_view kNoKernels =
    "Ascend's runtime delivered no kernel while recording was on. Either none ran, or no model "
    "reached the selected step, or the model was loaded before the dump was set up, or another "
    "tool has the runtime's dump callback.";

}  // namespace

StepRecorder::StepRecorder(RunState& run, Selection& selection, const Audience& audience,
                           StepOutput::Options output)
    : run_(run),
      selection_(selection),
      output_(std::move(output)),
      // It is the device that picks the kernels, and an overflow there may leave a finite number.
      entries_(
          output_, run.tally, audience,
          selection.gate.task == Task::kOverflowCheck && selection.gate.level != Level::kKernels),
      context_{.gate = selection.gate,
               .definitions = run.definitions,
               .filter = selection.filter,
               .filter_report = selection.report,
               .values = run.values,
               .entries = entries_,
               .tally = run.tally,
               .watch = selection.config.task() == v1::Config::TASK_FLIGHT ? &run.watch : nullptr},
      calls_(context_),
      fragile_calls_(audience.source.rank, audience.source.step) {
  selection.filter.BeginStep();
  if (context_.watch != nullptr) context_.watch->BeginStep(audience.source.step);
  if (selection.gate.level != Level::kKernels) return;
  kernels_.emplace(selection.config, selection.kernels, context_, output_,
                   KernelFolders::Place{.root = selection.root,
                                        .step = audience.source.step,
                                        .rank = audience.source.rank,
                                        .run_time = run.time},
                   run.notices);
}

void StepRecorder::Apply(RecordKind kind, std::string_view record) {
  if (kind == RecordKind::kUnseen) {
    AddUnseen(record);
  } else if (kind == RecordKind::kCutShort) {
    cut_short_ = record.substr(0, kMaxUnseenBytes);
  } else if (kind == RecordKind::kMissing) {
    AddMissing(record.substr(0, kMaxUnseenBytes));
  } else if (kernels_) {
    ApplyAtKernelLevel(kind, record);
  } else if (context_.gate.level == Level::kDebug) {
    if (kind == RecordKind::kDebugEntry) AddSavedValue(record);
  } else if (kind == RecordKind::kEnter) {
    calls_.Enter(record);
  } else if (kind == RecordKind::kExit) {
    calls_.Exit(record);
  } else if (kind == RecordKind::kParameterSlots) {
    AddParameterSlots(record);
  } else if (kind == RecordKind::kParameterGradient) {
    AddParameterGradient(record);
  } else if (kind == RecordKind::kCheckRow &&
             !fragile_calls_.Add(CheckRow(record, run_.definitions, run_.device))) {
    entries_.CountOverLimit();
  }
}

// Calls make no records there. They only show whether the config's API has come.
void StepRecorder::ApplyAtKernelLevel(RecordKind kind, std::string_view record) {
  ByteReader reader(record);
  if (kind == RecordKind::kKernelOrigin) {
    kernels_->SetOrigin(reader.Read<KernelOriginRecord>());
  } else if (kind == RecordKind::kEnter) {
    const auto call = reader.Read<CallRecord>();
    context_.filter.Enter(call);
    context_.filter_report.Observe(call.call);
  }
}

void StepRecorder::AddMissing(std::string_view sentence) {
  std::string key(sentence);
  if (missing_.size() >= kMaxMissingKinds && !missing_.contains(key)) {
    key = "More is missing than can be listed.";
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
  // These two are losses as well. They stay among the unseen, where they have their place.
  const UnseenKind kind = KindOfUnseen(key.first);
  if (kind == UnseenKind::kOverLimit) entries_.CountOverLimit();
  if (kind == UnseenKind::kFailure) AddMissing(key.first);
  if (unseen_.size() >= kMaxUnseenKinds && !unseen_.contains(key)) {
    key = {"More ran unseen than can be listed.", ""};
  }
  ++unseen_[key];
}

absl::Status StepRecorder::Commit() {
  calls_.JournalOpenCalls();
  if (kernels_) kernels_->Commit();
  return output_.Commit();
}

absl::Status StepRecorder::first_write_error() {
  return kernels_ ? kernels_->first_write_error() : output_.tensors().first_error();
}

// A host that dumps one API without reporting its calls says so itself if the API never comes.
bool StepRecorder::reports_on_calls() const {
  return kernels_ ? selection_.report.has_seen_calls() : context_.gate.level != Level::kDebug;
}

std::vector<UnmatchedFilter> StepRecorder::Unmatched() {
  std::vector<UnmatchedFilter> unmatched = selection_.kernels.Unmatched();
  if (reports_on_calls()) {
    const std::vector<UnmatchedFilter> calls = selection_.report.Unmatched();
    unmatched.insert(unmatched.begin(), calls.begin(), calls.end());
  }
  return unmatched;
}

bool StepRecorder::LacksKernelsUnexplained() {
  if (!kernels_ || kernels_->has_had_files() || !missing_.empty() ||
      context_.gate.task == Task::kOverflowCheck) {
    return false;
  }
  // The runtime was asked for something by name, and the name is wrong.
  return context_.gate.list.used_bytes == 0 || Unmatched().empty();
}

void StepRecorder::AnnounceUnmatched() {
  if (reports_on_calls()) selection_.report.Announce(run_.notices);
  selection_.kernels.Announce(run_.notices);
  if (LacksKernelsUnexplained()) run_.notices.SayOnce("no kernels", kNoKernels);
}

absl::Status StepRecorder::Publish(Manifest manifest, bool is_recording) {
  calls_.JournalOpenCalls();
  if (is_recording) {
    manifest.missing.insert(
        manifest.missing.begin(),
        {.reason = kGapInProgress, .detail = "Recording is on, and the files are not up to date."});
  } else {
    if (kernels_) kernels_->Flush(manifest.missing);
    manifest.unmatched_filters = Unmatched();
    if (LacksKernelsUnexplained()) {
      manifest.missing.push_back({.reason = kGapNotRecorded, .detail = std::string(kNoKernels)});
    }
  }
  for (const auto& [sentence, count] : missing_) {
    manifest.missing.push_back({.reason = kGapNotRecorded, .detail = sentence, .count = count});
  }
  if (cut_short_) manifest.missing.push_back({.reason = kGapCutShort, .detail = *cut_short_});
  entries_.AppendGaps(calls_.ClaimFilesOfOpenCalls(), manifest.missing);
  if (context_.gate.task == Task::kOverflowCheck) {
    manifest.overflow_check = {.calls_checked = entries_.calls_checked(),
                               .reached_limit = run_.tally.at_overflow_limit()};
  }
  for (const auto& [key, count] : unseen_) {
    manifest.unseen.push_back({.what = key.first, .where = key.second, .count = count});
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
