#include "proto/abi/call_filter.h"

namespace tensortap {
namespace {

constexpr std::uint8_t kBackwardListed = 1;
constexpr std::uint8_t kBackwardKept = 2;

std::vector<CallFilter::Pattern> ReadPatterns(const PatternList& list) {
  std::vector<CallFilter::Pattern> patterns;
  for (const std::string_view entry : list.Entries())
    patterns.push_back({.text = std::string(entry)});
  return patterns;
}

// Tries every pattern, even after a match, so that each pattern's `matched` is right.
bool ContainsAny(std::string_view name, std::vector<CallFilter::Pattern>& patterns) {
  bool found = false;
  for (CallFilter::Pattern& pattern : patterns) {
    if (name.find(pattern.text) != std::string_view::npos) {
      pattern.matched = true;
      found = true;
    }
  }
  return found;
}

std::uint64_t Key(CallId call) { return (std::uint64_t{call.name} << 32) | call.index; }

std::uint8_t Bit(Direction direction) {
  return direction == Direction::kForward ? kModeForward : kModeBackward;
}

bool IsCompiledRegion(const NameTable& names, std::uint32_t name) {
  return names.kind(name) == NameKind::kExtra && names.text(name).starts_with("Compiled.");
}

// A compiler has merged such a module into `parent`, which is the launch that begins next. The call
// has no Exit and no record, and is reported only so that `list` can select that launch.
bool IsMergedModule(const NameTable& names, const CallRecord& call) {
  return names.kind(call.call.name) == NameKind::kModule && names.Has(call.parent.name) &&
         names.kind(call.parent.name) == NameKind::kExtra;
}

}  // namespace

CallFilter::CallFilter(const Gate& gate, const NameTable& names)
    : names_(names),
      task_(RecordingTask(gate.task)),
      level_(gate.level),
      data_mode_(gate.data_mode),
      risk_level_(gate.risk_level),
      list_(ReadPatterns(gate.list)),
      tensor_list_(ReadPatterns(gate.tensor_list)),
      scope_(ReadPatterns(gate.scope)) {
  if (scope_.size() != 2) scope_.clear();
  if (!scope_.empty()) {
    const std::string_view first = scope_.front().text;
    const std::string_view without_index = first.substr(0, first.rfind('.'));
    scope_opens_in_backward_ = first.ends_with(".backward") || without_index.ends_with(".backward");
  }
  BeginStep();
}

void CallFilter::BeginStep() {
  scope_state_ = scope_.empty() ? ScopeState::kOpen : ScopeState::kBefore;
  listed_calls_.clear();
  module_states_.clear();
}

Verdict CallFilter::Enter(const CallRecord& call) {
  if (IsMergedModule(names_, call)) {
    if (list_.empty() || !ContainsAny(FullName(call.call, call.direction), list_)) {
      return Verdict::kDrop;
    }
    listed_calls_[Key(call.parent)] |= Bit(call.direction);
    return Verdict::kKeep;
  }
  if (list_.empty() && scope_.empty()) {
    return PassesRiskLevel(call.call.name) ? Verdict::kKeep : Verdict::kDrop;
  }
  const bool listed = PassesList(call);
  if (scope_.empty()) return listed ? Verdict::kKeep : Verdict::kDrop;

  if (IsScopeEnd(scope_.front(), call)) scope_state_ = ScopeState::kOpen;
  if (!listed || scope_state_ == ScopeState::kAfter) return Verdict::kDrop;
  if (names_.kind(call.call.name) != NameKind::kModule) {
    return scope_state_ == ScopeState::kOpen ? Verdict::kKeep : Verdict::kDrop;
  }
  const bool may_open_inside = scope_opens_in_backward_ == (call.direction == Direction::kBackward);
  return scope_state_ == ScopeState::kOpen || may_open_inside ? Verdict::kUndecided
                                                              : Verdict::kDrop;
}

bool CallFilter::Exit(const CallRecord& call, Verdict at_entry) {
  if (scope_.empty()) return at_entry == Verdict::kKeep;
  const bool kept = at_entry == Verdict::kKeep ||
                    (at_entry == Verdict::kUndecided && scope_state_ == ScopeState::kOpen);
  if (kept && call.direction == Direction::kBackward &&
      names_.kind(call.call.name) == NameKind::kModule) {
    module_states_[call.call.name] |= kBackwardKept;
  }
  if (IsScopeEnd(scope_.back(), call) && scope_state_ == ScopeState::kOpen) {
    scope_state_ = ScopeState::kAfter;
  }
  return kept;
}

bool CallFilter::KeepsParameterGradient(std::uint32_t module) {
  if (!WantsRecord(Direction::kBackward)) return false;
  const auto found = module_states_.find(module);
  const std::uint8_t state = found == module_states_.end() ? 0 : found->second;
  if ((state & kBackwardKept) != 0) return true;
  return scope_state_ == ScopeState::kOpen &&
         (list_.empty() || (state & kBackwardListed) != 0 ||
          ContainsAny(names_.text(module) + ".parameters_grad", list_));
}

bool CallFilter::WantsRecord(Direction direction) const {
  return task_ != Task::kStructure && (data_mode_ & Bit(direction)) != 0;
}

bool CallFilter::WantsSection(Section section) const {
  if (section == Section::kParameters) return true;
  return (data_mode_ & (section == Section::kOutput ? kModeOutput : kModeInput)) != 0;
}

bool CallFilter::SavesTensors(const CallRecord& call) {
  // An extra call doesn't count towards `overflow_nums`, so nothing would bound its files.
  if (task_ == Task::kOverflowCheck && names_.kind(call.call.name) == NameKind::kExtra)
    return false;
  if (task_ != Task::kStatistics) return task_ != Task::kStructure;
  return !tensor_list_.empty() && ContainsAny(FullName(call.call, call.direction), tensor_list_);
}

bool CallFilter::SavesParameterGradient(std::uint32_t module) {
  if (task_ != Task::kStatistics) return task_ != Task::kStructure;
  return !tensor_list_.empty() &&
         ContainsAny(names_.text(module) + ".parameters_grad", tensor_list_);
}

bool CallFilter::PassesList(const CallRecord& call) {
  if (list_.empty()) return true;
  const auto parent = listed_calls_.find(Key(call.parent));
  std::uint8_t listed = parent == listed_calls_.end() ? 0 : parent->second;
  if (ContainsAny(FullName(call.call, call.direction), list_)) listed |= Bit(call.direction);
  if (names_.kind(call.call.name) == NameKind::kExtra) {
    if (const auto own = listed_calls_.find(Key(call.call)); own != listed_calls_.end()) {
      listed |= own->second;
    }
  }

  // A child's backward call may begin before its parent's, so both directions are decided now.
  if (call.direction == Direction::kForward && names_.kind(call.call.name) == NameKind::kModule) {
    if (ContainsAny(FullName(call.call, Direction::kBackward), list_)) listed |= kModeBackward;
    if ((listed & kModeBackward) != 0) module_states_[call.call.name] |= kBackwardListed;
    if (listed != 0 && level_ == Level::kMix) listed_calls_[Key(call.call)] = listed;
  } else if (call.direction == Direction::kForward && IsCompiledRegion(names_, call.call.name)) {
    if (ContainsAny(FullName(call.call, Direction::kBackward), list_)) listed |= kModeBackward;
    if (listed != 0) listed_calls_[Key(call.call)] = listed;
  }
  return (listed & Bit(call.direction)) != 0;
}

bool CallFilter::PassesRiskLevel(std::uint32_t name) {
  if (risk_level_ == RiskLevel::kAll || names_.kind(name) == NameKind::kModule) return true;
  const auto [known, is_new] = passes_risk_level_.try_emplace(name);
  if (is_new) known->second = StrictestLevelFor(names_.text(name)) >= risk_level_;
  return known->second;
}

bool CallFilter::IsScopeEnd(Pattern& end, const CallRecord& call) {
  if (!end.text.starts_with(names_.text(call.call.name)) ||
      end.text != FullName(call.call, call.direction)) {
    return false;
  }
  end.matched = true;
  return true;
}

std::string_view CallFilter::FullName(CallId call, Direction direction) {
  scratch_name_.clear();
  names_.AppendCallName(call, direction, scratch_name_);
  return scratch_name_;
}

}  // namespace tensortap
