// Applies the monitor's alert rules to its rows, and writes the alerts to anomaly.json.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/files/folder.h"
#include "daemon/checks/monitor_row.h"
#include "proto/config.pb.h"

namespace tensortap {

struct Alert {
  const MonitorRow* row;
  v1::MonitorSettings::Rule::Name rule;
  MonitorOp op;
  double value;
  double history;  // This is the running mean of the earlier values' magnitudes.

  // Clause returns "AnomalyNan on the norm of <tag> at step 3", and Sentence adds the values.
  [[nodiscard]] std::string Clause(std::int64_t step) const;
  [[nodiscard]] std::string Sentence(std::int64_t step) const;
};

class AlertRules {
 public:
  explicit AlertRules(v1::MonitorSettings::Alert settings) : settings_(std::move(settings)) {}

  // Updates the running means with the row's values, and appends at most one alert to `alerts`.
  void Scan(const MonitorRow& row, const std::vector<MonitorOp>& ops, std::vector<Alert>& alerts);

 private:
  struct History {
    double mean = 0;
    double count = 0;
  };

  v1::MonitorSettings::Alert settings_;
  absl::flat_hash_map<std::string, History> histories_;  // The key is "<tag>/<op>".
};

// The rank and the step in which some alerts were raised.
struct AlertPlace {
  std::int32_t rank = 0;
  std::int64_t step = 0;
  std::int64_t pipeline_stage = 0;
  std::vector<double> group_mates;
};

// In both functions, `root` is the monitor's output folder.
absl::Status ClearAnomalyFile(const Folder& root, std::int32_t rank);
// OutOfRange: the file is full.
absl::Status AddToAnomalyFile(const Folder& root, const AlertPlace& place,
                              const std::vector<Alert>& alerts);

}  // namespace tensortap
