// Applies the monitor's rules to its rows, and keeps anomaly.json.
#ifndef TENSORTAP_DAEMON_CHECKS_ALERTS_H_
#define TENSORTAP_DAEMON_CHECKS_ALERTS_H_

#include <cstdint>
#include <string>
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
  double history;

  // "AnomalyNan on the norm of <tag> at step 3".
  [[nodiscard]] std::string Clause(std::int64_t step) const;
  [[nodiscard]] std::string Sentence(std::int64_t step) const;
};

class AlertRules {
 public:
  explicit AlertRules(const v1::MonitorSettings::Alert& settings);

  // Adds the row's values to their histories, and any alerts to `alerts`.
  void Scan(const MonitorRow& row, const std::vector<MonitorOp>& ops, std::vector<Alert>& alerts);

 private:
  struct Rule {
    v1::MonitorSettings::Rule::Name name;
    double threshold;  // Infinite if there is none.
  };

  struct History {
    double mean = 0;
    double count = 0;
  };

  std::vector<Rule> rules_;
  absl::flat_hash_map<std::string, History> histories_;  // By tag and op.
};

// Whose alerts they are.
struct AlertPlace {
  std::int32_t rank = 0;
  std::int64_t step = 0;
  std::int64_t pipeline_stage = 0;
  std::vector<double> group_mates;
};

// These take the monitor's output folder.
absl::Status ClearAnomalyFile(const Folder& root, std::int32_t rank);
// OutOfRange: the file is full.
absl::Status AddToAnomalyFile(const Folder& root, const AlertPlace& place,
                              const std::vector<Alert>& alerts);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_CHECKS_ALERTS_H_
