// Pairs each call of the bad run with the corresponding call of the good run, its partner. Pairing
// goes by the module tree and the order of calls, because numbered names shift when a call is
// added.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/formats/dump/reader/training_state.h"
#include "tools/analysis/align/mapping.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

// Holds one of the two dumps, with the partner of each of its calls.
struct Side {
  explicit Side(const Dump& read);

  // Returns whether both dumps record calls of this one's kind.
  [[nodiscard]] bool IsShared(Id call) const {
    const Call& record = dump.calls[call];
    if (record.is_state()) return false;
    if (record.is_extra()) return shares_extras && (shares_apis || record.is_compiled());
    return record.is_module ? shares_modules : shares_apis;
  }
  // Returns whether the call has a record but no partner, although its kind is shared.
  [[nodiscard]] bool IsUnpaired(Id call) const {
    return partners[call] == kNone && dump.calls[call].is_recorded && IsShared(call);
  }

  const Dump& dump;
  Flow flow;
  TrainingState state;
  bool has_compiled_code;
  std::vector<Id> partners;  // Indexed by call. A partner may be a call that has no record.
  bool shares_modules = true;
  bool shares_apis = true;
  bool shares_extras = true;  // Both dumps have the format that adds calls.json and state.json.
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
  [[nodiscard]] bool has_compiled_code() const {
    return good.has_compiled_code || bad.has_compiled_code;
  }

  // Returns whether the call of the bad run has a partner with a record.
  [[nodiscard]] bool IsPaired(Id bad_call) const {
    return bad.partners[bad_call] < good.dump.record_count;
  }
  // Returns whether both slots exist and hold tensors.
  [[nodiscard]] bool AreTensors(SlotPair pair) const {
    return pair.good != kNone && pair.bad != kNone && good.dump.IsTensorAt(pair.good) &&
           bad.dump.IsTensorAt(pair.bad);
  }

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

// Pairs the entries of the training state. The modules must have been paired already.
void PairStateEntries(Side& good, Side& bad, const Renamer& renamer);

}  // namespace tensortap::analysis
