#include "daemon/calls/call_recorder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

// Open calls may hold this much memory. Beyond it they are ended without their outputs, which
// happens if a script never waits for its asynchronous calls.
constexpr std::size_t kMaxOpenBytes = std::size_t{48} << 20;
constexpr std::size_t kMaxSpareCalls = 64;
constexpr std::size_t kMaxSpareBytes = std::size_t{64} << 10;

struct SectionNames {
  std::string_view member;
  std::string_view file_part;
};

constexpr SectionNames kSectionNames[] = {
    {.member = R"("input_args":)", .file_part = ".input"},
    {.member = R"("input_kwargs":)", .file_part = ".kwargs"},
    {.member = R"("input":)", .file_part = ".input"},
    {.member = R"("output":)", .file_part = ".output"},
    {.member = R"("parameters":)", .file_part = ".parameters"},
};

bool IsForward(const CallRecord& record) { return record.direction == Direction::kForward; }
bool IsRepeat(const CallRecord& record) { return (record.flags & kCallIsRepeat) != 0; }

// An extra call's record names its own stack, and a compiled backward kernel has one too.
bool BelongsInStacks(const CallRecord& record, bool is_extra) {
  return is_extra || (IsForward(record) && !IsRepeat(record));
}

// `findings.has_non_finite` must describe this section alone.
void NoteInfinities(Section section, const ValueFindings& findings, bool had_infinite_scalar,
                    InfinityPlaces& places) {
  if (section == Section::kOutput) {
    places.in_new_scalar = findings.has_infinite_scalar && !had_infinite_scalar;
  } else {
    (section == Section::kParameters ? places.in_parameters : places.in_arguments) |=
        findings.has_non_finite;
  }
}

}  // namespace

void CallRecorder::Enter(std::string_view record) {
  ByteReader reader(record);
  const auto head = reader.Read<CallRecord>();
  // A module that a compiler has merged into a launch is reported only for the filter's sake.
  if (IsModule(head) && head.parent.name != 0 &&
      context_.definitions.names().kind(head.parent.name) == NameKind::kExtra) {
    context_.filter.Enter(head);
    return;
  }
  if (open_bytes_ > kMaxOpenBytes) {
    has_abandoned_calls_ = true;
    EndAll();
  }
  // The Exit of an earlier pass may have been dropped.
  const bool is_open = open_.contains(KeyOf(head));
  if (is_open) End(KeyOf(head), /*has_exit=*/false);

  OpenCall& call = Begin(head, /*has_enter=*/true);
  call.may_exist |= is_open;
  ReadSections(reader, call);
  if (call.has_values && !call.may_exist && !IsModule(head) && !IsExtra(head)) {
    call.has_place = true;
    context_.entries.HoldPlace(KeyOf(head));
  }
}

void CallRecorder::Exit(std::string_view record) {
  ByteReader reader(record);
  const auto head = reader.Read<CallRecord>();
  const auto found = open_.find(KeyOf(head));
  if (found == open_.end() && has_abandoned_calls_) {
    context_.entries.CountOverLimit();
    return;
  }
  ReadSections(reader, found == open_.end() ? Begin(head, /*has_enter=*/false) : *found->second);
  End(KeyOf(head), /*has_exit=*/true);
}

CallRecorder::OpenCall& CallRecorder::Begin(const CallRecord& record, bool has_enter) {
  if (spare_.empty()) spare_.push_back(std::make_unique<OpenCall>());
  OpenCall& call = *(open_[KeyOf(record)] = std::move(spare_.back()));
  spare_.pop_back();
  unjournalled_.push_back(KeyOf(record));

  call.record = record;
  call.verdict = context_.filter.Enter(record);
  call.begin = context_.next_event++;
  call.label = context_.passes.Begin(record, context_.definitions.names());
  call.is_in_scope = call.verdict == Verdict::kKeep ||
                     (call.verdict == Verdict::kUndecided && IsScopeOpen(record));
  call.has_values = call.verdict != Verdict::kDrop && context_.filter.WantsRecord(record.direction);
  call.has_place = false;
  call.may_exist = IsRepeat(record) || !has_enter;
  call.is_journalled = false;
  call.was_given_non_finite = call.gave_non_finite = false;
  call.infinities = {};
  call.counted_bytes = 0;
  call.quoted_name.clear();
  context_.definitions.AppendQuotedCallName(record.call, record.direction, call.quoted_name);
  for (std::string& section : call.sections) section.clear();
  call.findings = {};

  context_.filter_report.Observe(record.call);
  ++context_.tally.calls;
  context_.tally.last_call = call.quoted_name;
  if (context_.gate.level != Level::kApis && !IsRepeat(record) && !IsExtra(record)) {
    WriteParent(call);
  }
  return call;
}

// Asks the filter about a made-up forward call that can't end the scope, so the question changes
// nothing.
bool CallRecorder::IsScopeOpen(CallRecord module) {
  module.call.index = std::numeric_limits<std::uint32_t>::max();
  module.direction = Direction::kForward;
  return context_.filter.Exit(module, Verdict::kUndecided);
}

void CallRecorder::End(std::uint64_t key, bool has_exit) {
  std::unique_ptr<OpenCall> call = std::move(open_.extract(key).mapped());
  const CallRecord& record = call->record;
  EntryWriter& entries = context_.entries;
  if (!unjournalled_.empty() && unjournalled_.back() == key) unjournalled_.pop_back();
  if (call->is_journalled) entries.WritePiece({.kind = PieceKind::kCallClosed, .key = key});

  context_.passes.End(record, context_.definitions.names(), call->label);
  const bool is_kept = has_exit ? context_.filter.Exit(record, call->verdict) : call->is_in_scope;
  context_.filter_report.Observe(record.call);
  auto placement = EntryWriter::Placement::kNew;
  if (call->may_exist) placement = EntryWriter::Placement::kReplaces;
  if (call->has_place && entries.ReleasePlace(key)) placement = EntryWriter::Placement::kFillsPlace;

  if (is_kept && BelongsInStacks(record, IsExtra(record))) {
    entries.WriteStack(record.stack, context_.definitions);
    entries.WritePiece({.kind = PieceKind::kStackMember,
                        .key = key,
                        .number = record.stack,
                        .text = IsExtra(record) ? std::string_view() : call->quoted_name});
  }
  call->findings.is_mask = call->findings.has_non_finite && IsMask(*call);
  if (is_kept && call->has_values && context_.watch != nullptr) {
    context_.watch->Observe({.findings = call->findings,
                             .quoted_name = call->quoted_name,
                             .name = record.call.name,
                             .stack = record.stack,
                             .direction = record.direction,
                             .is_module = IsModule(record),
                             .was_given_non_finite = call->was_given_non_finite});
  }
  if (is_kept && call->has_values && entries.Admit(call->findings)) {
    text_.clear();
    FormatRecord(*call, has_exit);
    if (context_.saves_only_findings() && !IsFinding(*call)) {
      entries.WithdrawFiles(call->findings, text_);
    }
    entries.WriteRecord(key, placement, text_, call->findings);
  }
  if (has_exit) ++context_.next_event;

  open_bytes_ -= call->counted_bytes;
  if (spare_.size() < kMaxSpareCalls && call->counted_bytes < kMaxSpareBytes) {
    spare_.push_back(std::move(call));
  }
}

void CallRecorder::EndAll() {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> begins_and_keys;
  begins_and_keys.reserve(open_.size());
  for (const auto& [key, call] : open_) begins_and_keys.emplace_back(call->begin, key);
  std::ranges::sort(begins_and_keys, std::greater());
  for (const auto& [begin, key] : begins_and_keys) End(key, /*has_exit=*/false);
}

void CallRecorder::ForgetOpenCalls() {
  for (auto& [key, call] : open_) call->has_values = false;
  EndAll();
}

void CallRecorder::ReadSections(ByteReader& reader, OpenCall& call) {
  const bool saves = call.has_values && context_.filter.SavesTensors(call.record);
  while (call.has_values && !reader.empty()) {
    const auto section = reader.Read<Section>();
    const auto position = static_cast<std::size_t>(section);
    text_.clear();
    if (!context_.filter.WantsSection(section)) {
      ValueFindings ignored;
      context_.values.Append(reader, {}, ignored, text_);
      continue;
    }
    if (saves) {
      context_.definitions.names().AppendCallName(call.record.call, call.record.direction, text_);
      text_ += kSectionNames[position].file_part;
    }
    std::string& out = call.sections[position];
    out = kSectionNames[position].member;
    ValueFindings& findings = call.findings;
    findings.largest_norm = -1;
    const bool had_non_finite = std::exchange(findings.has_non_finite, false);
    const bool had_infinite_scalar = findings.has_infinite_scalar;
    context_.values.Append(reader, {.file_stem = text_}, findings, out);
    NoteInfinities(section, findings, had_infinite_scalar, call.infinities);
    if (section == Section::kOutput) {
      context_.entries.NoteResult(call.record.direction, findings.largest_norm);
      call.gave_non_finite = findings.has_non_finite;
    } else {
      call.was_given_non_finite |= findings.has_non_finite || findings.has_non_finite_number;
    }
    findings.has_non_finite |= had_non_finite;
    out += ',';
  }
  std::size_t bytes = sizeof call + call.quoted_name.capacity();
  for (const std::string& section : call.sections) bytes += section.capacity();
  open_bytes_ += bytes - std::exchange(call.counted_bytes, bytes);
}

bool CallRecorder::IsMask(const OpenCall& call) {
  const std::string_view name = context_.definitions.names().text(call.record.call.name);
  const bool is_checked =
      (context_.gate.task == Task::kOverflowCheck || context_.marks_non_finite) &&
      IsForward(call.record);
  if (!is_checked && !IsLaunch(name)) return false;
  return masks_.IsMask(IsModule(call.record) ? "" : name, call.findings, call.infinities);
}

void CallRecorder::FormatRecord(const OpenCall& call, bool has_exit) {
  // msprobe writes is_recompute before an API's output, and last in a module's record.
  const std::size_t recompute_position =
      IsModule(call.record) ? call.sections.size() - 1 : static_cast<std::size_t>(Section::kInput);
  const bool is_recompute = (call.record.flags & kCallIsRecompute) != 0;
  const bool has_is_recompute = context_.values.dialect().has_is_recompute;
  text_ += call.quoted_name;
  text_ += ":{";
  for (std::size_t position = 0; position < call.sections.size(); ++position) {
    text_ += call.sections[position];
    if (position == recompute_position && IsForward(call.record) && has_is_recompute) {
      text_ += R"("is_recompute":)";
      text_ += is_recompute ? "true," : "false,";
    }
  }
  if (context_.marks_non_finite && has_exit) {
    text_ += HasOverflowed(call) ? R"("is_nan":1,)" : R"("is_nan":0,)";
  }
  text_ += R"("tensortap":{"begin":)";
  AppendInteger(call.begin, text_);
  if (has_exit) {
    text_ += R"(,"end":)";
    AppendInteger(context_.next_event, text_);
  }
  if (is_recompute && !has_is_recompute) text_ += R"(,"is_recompute":true)";
  call.label.Append(text_);
  if (IsExtra(call.record) && call.record.parent.name != 0) {
    text_ += R"(,"parent":)";
    context_.definitions.AppendQuotedCallName(call.record.parent, call.record.direction, text_);
  }
  if (IsExtra(call.record) && call.record.stack != 0) {
    text_ += R"(,"stack":)";
    AppendInteger(std::uint64_t{call.record.stack}, text_);
  }
  text_ += "}}";
}

bool CallRecorder::HasOverflowed(const OpenCall& call) {
  return call.gave_non_finite && !call.findings.is_mask;
}

bool CallRecorder::IsFinding(const OpenCall& call) {
  if (context_.bench == nullptr) return HasOverflowed(call);
  if (!context_.bench->Differs(text_)) return false;
  context_.entries.CountDifference(call.quoted_name);
  return true;
}

void CallRecorder::WriteParent(const OpenCall& call) {
  const DefinitionTable& definitions = context_.definitions;
  const CallId parent = call.record.parent;
  if (parent.name != 0 && definitions.names().kind(parent.name) == NameKind::kRegion &&
      regions_.insert(parent.name).second) {
    text_.clear();
    definitions.AppendQuotedCallName(parent, call.record.direction, text_);
    text_ += ":null";
    context_.entries.WritePiece({.kind = PieceKind::kParent, .text = text_});
  }
  text_ = call.quoted_name;
  text_ += ':';
  if (parent.name == 0) {
    text_ += "null";
  } else {
    definitions.AppendQuotedCallName(parent, call.record.direction, text_);
  }
  context_.entries.WritePiece({.kind = PieceKind::kParent, .text = text_});
}

void CallRecorder::JournalOpenCalls() {
  for (const std::uint64_t key : unjournalled_) {
    const auto found = open_.find(key);
    if (found == open_.end() || std::exchange(found->second->is_journalled, true)) continue;
    const OpenCall& call = *found->second;
    context_.entries.WriteStack(call.record.stack, context_.definitions);
    text_ = call.quoted_name;
    text_ += '\n';
    if (IsShownWhileOpen(call)) FormatRecord(call, /*has_exit=*/false);
    const bool is_listed = call.is_in_scope && BelongsInStacks(call.record, IsExtra(call.record));
    context_.entries.WritePiece({.kind = PieceKind::kOpenCall,
                                 .key = key,
                                 .number = call.record.stack | (is_listed ? kListedInStacks : 0),
                                 .text = text_});
  }
  unjournalled_.clear();
}

std::uint64_t CallRecorder::ClaimFilesOfOpenCalls() {
  std::uint64_t lost_statistics = 0;
  for (const auto& [key, call] : open_) {
    if (!IsShownWhileOpen(*call)) continue;
    context_.entries.ClaimFiles(call->findings);
    lost_statistics += call->findings.lost_statistics;
  }
  return lost_statistics;
}

bool CallRecorder::IsModule(const CallRecord& record) const {
  return context_.definitions.names().kind(record.call.name) == NameKind::kModule;
}

bool CallRecorder::IsExtra(const CallRecord& record) const {
  return context_.definitions.names().kind(record.call.name) == NameKind::kExtra;
}

std::uint64_t CallRecorder::KeyOf(const CallRecord& record) const {
  const EntryKind forward = IsExtra(record) ? EntryKind::kExtraForward : EntryKind::kForward;
  const EntryKind backward = IsExtra(record) ? EntryKind::kExtraBackward : EntryKind::kBackward;
  return EntryKey(IsForward(record) ? forward : backward, record.call.name, record.call.index);
}

// A later backward pass leaves the earlier one's record alone until it has ended.
bool CallRecorder::IsShownWhileOpen(const OpenCall& call) const {
  return call.has_values && call.is_in_scope && !call.may_exist &&
         context_.entries.Keeps(call.findings);
}

}  // namespace tensortap
