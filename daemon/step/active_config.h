// The config under which a trainer is recording. A running job can be given new configs, and each
// has a number, its generation, that the trainer names when it starts a step.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "daemon/calls/filter_report.h"
#include "daemon/checkpoint/checkpoint.pb.h"
#include "daemon/output/dump_root.h"
#include "daemon/step/config_registry.h"
#include "daemon/step/run_state.h"
#include "proto/abi/call_filter.h"
#include "proto/abi/gate.h"
#include "proto/config.pb.h"

namespace tensortap {

// One config, and what its filters have matched so far. A step that is kept after its end shares
// ownership of it, because the job may have moved on to another config by then.
struct Selection {
  std::shared_ptr<const ConfigRegistry::Entry> entry;
  const NameTable& names;
  const v1::Config& config = entry->config;
  const Gate& gate = *entry->gate;
  DumpRoot* root = entry->root.get();  // It is null if the config is idle.
  CallFilter filter{gate, names};
  FilterReport report{filter, names};
};

class ActiveConfig {
 public:
  // Selects the first generation. Both arguments must outlive this object.
  ActiveConfig(const ConfigRegistry& registry, RunState& run) : registry_(registry), run_(run) {
    Select(kFirstGeneration);
  }

  // Call it only between steps. It returns false, and changes nothing, if the generation is
  // unknown.
  bool Select(std::uint32_t generation);
  // Tells the dump paths that the trainer is exiting, and that its steps are written.
  void Retire() const { registry_.Retire(config()); }
  // Lets go of the config and its dump path. Only is_flight() may follow.
  void Close() { selection_.reset(); }

  [[nodiscard]] std::uint32_t generation() const { return generation_; }
  [[nodiscard]] const std::shared_ptr<Selection>& selection() const { return selection_; }
  [[nodiscard]] const v1::Config& config() const { return selection_->config; }
  [[nodiscard]] const Gate& gate() const { return selection_->gate; }
  // Returns null if the config is idle.
  [[nodiscard]] DumpRoot* root() const { return selection_->root; }
  [[nodiscard]] bool is_flight() const {
    return selection_ != nullptr && config().task() == v1::Config::TASK_FLIGHT && !config().idle();
  }

  void Save(saved::Checkpoint& checkpoint) const;
  void Restore(const saved::Checkpoint& checkpoint);
  // Returns the dump path that the checkpoint was saved under. It is null if that config was idle,
  // or has been removed since. Call it after Restore.
  [[nodiscard]] DumpRoot* RestoredRoot(const saved::Checkpoint& checkpoint) const {
    return checkpoint.generation() == generation_ ? root() : nullptr;
  }

 private:
  const ConfigRegistry& registry_;
  RunState& run_;
  std::uint32_t generation_ = 0;
  std::shared_ptr<Selection> selection_;
  // `overflow_nums` counts under each config separately. These are the counts of the configs that
  // are not selected now, by generation.
  std::map<std::uint32_t, std::uint64_t> overflows_;
};

}  // namespace tensortap
