// The device's side of a dump: which ops are dumped, in which files, under which names.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "test/ascend/sim/dump_config.h"
#include "test/ascend/sim/dump_file.h"
#include "test/ascend/sim/op.h"
#include "test/ascend/sim/receiver.h"

namespace aclsim {

struct DeviceSettings {
  char padding = 0x7b;  // Large in every type, so that it shows in a statistic.
  bool csv_nul = false;
  OverflowStyle overflow;
};

struct SentFile {
  std::string name;
  bool has_inputs = false;
  bool has_outputs = false;
};

// Threading: one caller at a time.
class Dumper {
 public:
  explicit Dumper(Receiver& receiver) : receiver_(receiver) {}

  void Arm(const DumpConfig& config);
  void Disarm() { config_.reset(); }
  bool is_armed() const { return config_.has_value(); }

  // Does nothing to a model that is loaded already.
  void LoadModel(const std::string& name);
  std::vector<SentFile> DumpEagerOp(const Op& op, int device);
  std::vector<SentFile> DumpGraphOp(const Op& op, int device, const std::string& model_name);
  void FinishIteration(const std::string& model_name) { ++models_.at(model_name).iteration; }

  DeviceSettings& settings() { return settings_; }

 private:
  struct Model {
    uint64_t id = 0;
    bool can_be_dumped = false;
    uint64_t iteration = 0;
  };

  // Sends those sides of `op`, if any, as a file whose name starts with `stem`.
  void Send(Op op, const std::string& stem, bool inputs, bool outputs);
  std::string DeviceFolder(int device) const;

  Receiver& receiver_;
  DeviceSettings settings_;
  std::optional<DumpConfig> config_;
  std::string armed_at_;
  std::set<std::string> statistics_;  // Of every config so far.
  std::optional<bool> eager_overflows_;
  std::map<std::string, Model> models_;
  uint64_t task_ = 0;
  uint64_t eager_calls_ = 0;
  uint64_t last_time_us_ = 0;
  std::vector<SentFile> sent_;  // For the present op.
};

}  // namespace aclsim
