// Finds the NaNs, infinities and spikes that should trigger the flight recorder, and ignores those
// that are routine for the process. docs/guides/flight.md gives the rules and their reasons.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "daemon/calls/value_writer.h"
#include "proto/abi/records.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

class AnomalyWatch {
 public:
  using Kind = v1::FlightCause::Kind;

  struct Record {
    const ValueFindings& findings;
    std::string_view quoted_name;
    // The name and the stack identify the call's site, which stays the same from step to step.
    std::uint32_t name;
    std::uint32_t stack;
    Direction direction;
    bool is_module;
    bool was_given_non_finite;  // An input tensor or a plain number was non-finite.
  };

  struct Anomaly {
    Kind kind;
    std::int64_t step;
    std::string call;  // It is empty if the anomaly concerns the whole step.
    std::string text;
  };

  void BeginStep(std::int64_t step);
  void Observe(const Record& record);
  // A `spike_factor` that isn't positive finds no spikes.
  void EndStep(const v1::StepSummary& summary, double spike_factor);

  // Notes that another rank has reported such an anomaly, so that it triggers nothing when it
  // spreads to this rank.
  void Expect(Kind kind);

  std::optional<Anomaly> Take() { return std::exchange(found_, std::nullopt); }

 private:
  // Maps each site to the value of steps_begun_ when the site was last non-finite.
  using Sites = absl::flat_hash_map<std::uint64_t, std::uint64_t>;

  void ObserveInfinity(const Record& record);
  void NoteSite(Sites& sites, const Record& record, std::uint64_t memory);
  void NoteNorm(double norm, std::string_view what, double spike_factor);
  void Report(Kind kind, std::string_view call, std::string text);

  std::int64_t step_ = 0;
  std::uint64_t steps_begun_ = 0;
  std::optional<Anomaly> found_;

  // These are the severities of the worst new anomaly in this step and in the last one, or 0.
  int severity_in_step_ = 0;
  int severity_in_last_step_ = 0;

  // These three describe the open step.
  bool has_had_backward_ = false;
  bool has_overflowed_ = false;
  bool has_deliberate_infinity_ = false;

  bool has_loss_scaler_ = false;
  int overflows_in_a_row_ = 0;
  Sites nan_sites_;
  Sites infinity_sites_;
  Sites gradient_sites_;
  std::deque<double> norms_;
};

}  // namespace tensortap
