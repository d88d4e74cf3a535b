// Pairs each call of the bad run with the corresponding call of the good run, its partner. Pairing
// goes by the module tree and the order of calls, because numbered names shift when a call is
// added.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/analysis/compare/mapping.h"
#include "tools/analysis/flow/inferred_flow.h"

namespace tensortap::analysis {

// Holds one of the two dumps, with the partner of each of its calls.
struct Side {
  explicit Side(const Dump& read) : dump(read), flow(read), partners(read.calls.size(), kNone) {}

  // Returns whether the call has a record but no partner, although both dumps record calls of its
  // kind (modules or APIs).
  [[nodiscard]] bool IsUnpaired(Id call) const {
    return partners[call] == kNone && dump.calls[call].is_recorded &&
           (dump.calls[call].is_module ? shares_modules : shares_apis);
  }

  const Dump& dump;
  InferredFlow flow;
  std::vector<Id> partners;  // Indexed by call. A partner may be a call that has no record.
  bool shares_modules = true;
  bool shares_apis = true;
};

// Corresponding slots of two partners. A slot is kNone if only the other call has it.
struct SlotPair {
  Id good;
  Id bad;
};

class Alignment {
 public:
  // The dumps and the mapping must outlive the Alignment.
  Alignment(const Dump& good_dump, const Dump& bad_dump, const Mapping& mapping);

  // Pairs the slots of `bad_call`, which must have a partner. The pairs follow the order of the bad
  // call's slots, and the slots that only the good call has come last.
  void PairSlots(Id bad_call, std::vector<SlotPair>& pairs) const;
  // Returns whether the partners are the same function, so that their non-tensor arguments mean the
  // same thing.
  [[nodiscard]] bool IsSameFunction(Id bad_call) const;
  [[nodiscard]] bool is_one_framework() const { return good.dump.framework == bad.dump.framework; }

  Side good;
  Side bad;

 private:
  void PairMappedRows();

  const Mapping& mapping_;
  // Maps a bad slot to the good slot that the user named for it.
  absl::flat_hash_map<Id, Id> mapped_slots_;
};

// Returns the path of a module or a parameter without the parts that DDP and the like add.
std::string WithoutWrappers(std::string_view path);

// Fills in each partner that is still kNone, where there is a match.
void PairCalls(Side& good, Side& bad, const Renamer& renamer);

struct ArgumentDifference {
  SlotPair slots;
  // True for a constant such as an epsilon, or a mode, which changes the result only a little.
  bool is_setting;
};

// Returns the first setting that differs, or else the first other argument that differs. Two real
// numbers within the relative `slack` count as equal, because they may be computed from tensors.
std::optional<ArgumentDifference> FindArgumentDifference(const Alignment& alignment, Id bad_call,
                                                         std::span<const SlotPair> pairs,
                                                         double slack);

}  // namespace tensortap::analysis
