// Writes the monitor's tables or events, and raises its alerts.
//
// Besides the rows that monitor_row.h describes, the sink takes rows of these kinds:
//   begin      "folder", "pp_stage" and "group_mates". It comes first in each step.
//   overflow   "found": not 0 if a loss scaler has skipped the step.
//   histogram  "chunk", "name", "suffix", and "counts" of equal bins from -1 to 1.
//   stack      "name" and "text", for stack_info.csv.
//   structure  "text", for module_struct.json.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/checks/alerts.h"
#include "daemon/checks/check_sink.h"
#include "daemon/checks/event_file.h"
#include "daemon/checks/monitor_row.h"
#include "proto/config.pb.h"

namespace tensortap {

class MonitorSink final : public CheckSink {
 public:
  MonitorSink(Context context, const v1::MonitorSettings& settings);

  v1::AlertStatus* alerts() override { return &status_; }

 protected:
  void Take(const CheckRow& row) override;
  void Write(Outcome& outcome) override;

 private:
  // What the sink has gathered in the open step.
  struct Gathered {
    std::vector<MonitorRow> rows;
    // This maps a tag to its index in `rows`.
    absl::flat_hash_map<std::string, std::size_t> places;
    std::string stacks;
    std::string structure;
    bool has_overflowed = false;
    absl::Status opened;
  };

  void Open(const CheckRow& row);
  void AddRow(const CheckRow& row);
  [[nodiscard]] std::int32_t rank() const { return std::max(step().identity.rank, 0); }
  [[nodiscard]] std::string Line(const MonitorRow& row) const;
  absl::Status WriteTables(const std::vector<MonitorRow>& rows);
  absl::Status WriteEvents(const std::vector<MonitorRow>& rows);
  void RaiseAlerts(const Gathered& gathered, Outcome& outcome);

  const v1::MonitorSettings settings_;
  std::vector<MonitorOp> ops_;
  const int digits_;
  const std::int64_t steps_per_file_;

  AlertRules rules_;
  AlertPlace place_;
  v1::AlertStatus status_;
  bool had_alerts_ = false;  // The previous step raised an alert.
  std::uint64_t steps_with_alerts_ = 0;
  EventFile events_;
  Gathered gathered_;
};

}  // namespace tensortap
