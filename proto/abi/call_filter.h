// Applies a gate's `scope`, `list`, `risk_level`, `tensor_list` and `data_mode` to a sequence of
// calls.
//
// The daemon runs the filter over the records to decide what is written. A trainer runs it over the
// same calls, in the same order, to learn which values it need not compute. Both sides must reach
// the same verdicts, which makes this code part of their contract.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "proto/abi/gate.h"
#include "proto/abi/name_table.h"
#include "proto/abi/records.h"

namespace tensortap {

enum class Verdict : std::uint8_t {
  kDrop,
  kKeep,
  // A module call is in the scope if it ends there, which isn't known when it begins.
  kUndecided,
};

class CallFilter {
 public:
  struct Pattern {
    std::string text;
    bool matched = false;  // Some call in some step has matched the pattern.
  };

  // Copies what it needs from `gate`. `names` must outlive the filter, and must define every name
  // id that is passed to it.
  CallFilter(const Gate& gate, const NameTable& names);

  // Closes the scope and forgets the last step's calls.
  void BeginStep();

  // These decide whether a call passes `scope` and `list`, or else `risk_level`. Call both for
  // every call, kept or not.
  Verdict Enter(const CallRecord& call);
  bool Exit(const CallRecord& call, Verdict at_entry);

  // Returns whether a gradient of this module's parameters is kept if it arrives now.
  bool KeepsParameterGradient(std::uint32_t module);

  // These return whether `data_mode` and the task let a kept call have a record, and let that
  // record have the section.
  [[nodiscard]] bool WantsRecord(Direction direction) const;
  [[nodiscard]] bool WantsSection(Section section) const;

  // These return whether the tensors of a kept record are saved. Under overflow_check they are,
  // unless the call is an extra one.
  bool SavesTensors(const CallRecord& call);
  bool SavesParameterGradient(std::uint32_t module);

  [[nodiscard]] const std::vector<Pattern>& list() const { return list_; }
  [[nodiscard]] const std::vector<Pattern>& tensor_list() const { return tensor_list_; }
  [[nodiscard]] const std::vector<Pattern>& scope() const { return scope_; }

 private:
  enum class ScopeState : std::uint8_t { kBefore, kOpen, kAfter };

  bool PassesList(const CallRecord& call);
  bool PassesRiskLevel(std::uint32_t name);
  bool IsScopeEnd(Pattern& end, const CallRecord& call);
  std::string_view FullName(CallId call, Direction direction);

  const NameTable& names_;
  Task task_;
  Level level_;
  std::uint8_t data_mode_;
  RiskLevel risk_level_;
  std::unordered_map<std::uint32_t, bool> passes_risk_level_;  // The keys are names' ids.
  std::vector<Pattern> list_;
  std::vector<Pattern> tensor_list_;
  std::vector<Pattern> scope_;
  bool scope_opens_in_backward_ = false;

  // The next three members are reset for each step.
  ScopeState scope_state_ = ScopeState::kOpen;
  // These module calls matched `list`, so the calls inside them are kept too. The value has a bit
  // for each direction in which that holds.
  std::unordered_map<std::uint64_t, std::uint8_t> listed_calls_;
  // This maps a module's name id to the kBackward* bits of call_filter.cc.
  std::unordered_map<std::uint32_t, std::uint8_t> module_states_;

  std::string scratch_name_;
};

}  // namespace tensortap
