#include "daemon/step/active_config.h"

#include <algorithm>
#include <utility>

namespace tensortap {

bool ActiveConfig::Select(std::uint32_t generation) {
  if (generation == generation_) return true;
  std::shared_ptr<const ConfigRegistry::Entry> entry = registry_.Find(generation);
  if (entry == nullptr) return false;
  RunTally& tally = run_.tally;
  if (tally.overflows != 0) overflows_[generation_] = tally.overflows;
  generation_ = generation;
  selection_ = std::make_shared<Selection>(std::move(entry), run_.definitions.names());
  tally.overflows = overflows_.contains(generation) ? overflows_[generation] : 0;
  tally.overflow_limit.reset();
  if (const std::int64_t limit = config().overflow_nums(); limit >= 0) {
    tally.overflow_limit = std::max<std::int64_t>(limit, 1);
  }
  return true;
}

void ActiveConfig::Save(saved::Checkpoint& checkpoint) const {
  checkpoint.set_generation(generation_);
  checkpoint.mutable_overflows()->insert(overflows_.begin(), overflows_.end());
  (*checkpoint.mutable_overflows())[generation_] = run_.tally.overflows;
  selection_->report.Save(*checkpoint.mutable_filter_report());
}

void ActiveConfig::Restore(const saved::Checkpoint& checkpoint) {
  if (Select(checkpoint.generation())) selection_->report.Restore(checkpoint.filter_report());
  overflows_.insert(checkpoint.overflows().begin(), checkpoint.overflows().end());
  run_.tally.overflows = overflows_[generation_];
}

}  // namespace tensortap
