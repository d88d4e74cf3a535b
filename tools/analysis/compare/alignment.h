// Says which call of the good run stands for which of the bad one, by structure and sequence.
#ifndef TENSORTAP_TOOLS_ANALYSIS_COMPARE_ALIGNMENT_H_
#define TENSORTAP_TOOLS_ANALYSIS_COMPARE_ALIGNMENT_H_

#include <vector>

#include "tools/analysis/compare/mapping.h"
#include "tools/analysis/flow/flow.h"

namespace tensortap::analysis {

struct Side {
  explicit Side(const Dump& read) : dump(read), flow(read), partners(read.calls.size(), kNone) {}

  // A record of a kind that the other dump has too, but without a partner.
  [[nodiscard]] bool IsUnpaired(Id call) const {
    return partners[call] == kNone && dump.calls[call].is_recorded &&
           (dump.calls[call].is_module ? shares_modules : shares_apis);
  }

  const Dump& dump;
  Flow flow;
  std::vector<Id> partners;  // A record's may be a call that has no record.
  bool shares_modules = true;
  bool shares_apis = true;
};

// Either may be kNone.
struct SlotPair {
  Id good;
  Id bad;
};

class Alignment {
 public:
  // All three must outlive it.
  Alignment(const Dump& good_dump, const Dump& bad_dump, const Mapping& mapping);

  // For a bad call that has a partner. They come in the order of the bad call's slots, and then
  // those that only the good one has.
  void PairSlots(Id bad_call, std::vector<SlotPair>& pairs) const;
  // Whether the partners are one function, so that their plain arguments mean the same.
  [[nodiscard]] bool IsSameFunction(Id bad_call) const;
  [[nodiscard]] bool is_one_framework() const { return good.dump.framework == bad.dump.framework; }

  Side good;
  Side bad;

 private:
  void PairMappedRows();

  const Mapping& mapping_;
  absl::flat_hash_map<Id, Id> mapped_slots_;  // From bad to good.
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_COMPARE_ALIGNMENT_H_
