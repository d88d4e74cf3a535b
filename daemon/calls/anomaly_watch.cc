#include "daemon/calls/anomaly_watch.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tensortap {
namespace {

using Cause = v1::FlightCause;

// A site's NaN counts as new again after this many steps without one. Gradients' sites are
// remembered forever, because a loss scaler overflows on purpose every few thousand steps.
constexpr std::uint64_t kNanMemory = 1000;
constexpr std::uint64_t kForever = std::numeric_limits<std::uint64_t>::max();
constexpr std::size_t kMaxSites = 200'000;
// A loss scaler that starts at 2^32, and halves its scale every step or two, recovers sooner than
// this.
constexpr int kMaxOverflowsInARow = 70;
constexpr std::size_t kNormsKept = 100;
constexpr std::size_t kFewestNorms = 5;

int SeverityOf(Cause::Kind kind) {
  constexpr Cause::Kind kRising[] = {Cause::KIND_SPIKE, Cause::KIND_INFINITY, Cause::KIND_NAN};
  const auto* const found = std::ranges::find(kRising, kind);
  return found == std::end(kRising) ? 0 : static_cast<int>(found - kRising) + 1;
}

}  // namespace

void AnomalyWatch::BeginStep(std::int64_t step) {
  step_ = step;
  ++steps_begun_;
  severity_in_last_step_ = std::exchange(severity_in_step_, 0);
  has_had_backward_ = has_overflowed_ = has_deliberate_infinity_ = false;
}

void AnomalyWatch::Observe(const Record& record) {
  const bool is_backward = record.direction == Direction::kBackward;
  has_had_backward_ |= is_backward;
  has_loss_scaler_ |= record.findings.has_scaled_type;
  if (!record.findings.has_non_finite) return;
  // Unscaling, clipping and reducing are forward calls on gradients, maybe another rank's.
  const bool is_of_gradients =
      is_backward || (has_had_backward_ && !record.is_module && record.was_given_non_finite);
  if (is_of_gradients) {
    has_overflowed_ |= record.findings.has_nan || is_backward;
    if (!has_loss_scaler_ && is_backward) NoteSite(gradient_sites_, record, kForever);
  } else if (record.findings.has_nan) {
    NoteSite(nan_sites_, record, kNanMemory);
  } else {
    ObserveInfinity(record);
  }
}

void AnomalyWatch::ObserveInfinity(const Record& record) {
  const bool is_positive = record.findings.has_positive_infinity;
  has_deliberate_infinity_ |= is_positive && record.findings.has_non_finite_number;
  const bool is_suspect = is_positive && !has_deliberate_infinity_;
  if (!is_suspect && record.was_given_non_finite) return;
  if (!is_suspect && steps_begun_ == 1) {
    infinity_sites_[(std::uint64_t{record.name} << 32) | record.stack] = steps_begun_;
    return;
  }
  NoteSite(infinity_sites_, record, kForever);
}

void AnomalyWatch::NoteSite(Sites& sites, const Record& record, std::uint64_t memory) {
  const std::uint64_t site = (std::uint64_t{record.name} << 32) | record.stack;
  if (sites.size() >= kMaxSites && !sites.contains(site)) return;
  const std::uint64_t last_seen = std::exchange(sites[site], steps_begun_);
  if (last_seen != 0 && steps_begun_ - last_seen <= memory) return;
  const bool is_nan = record.findings.has_nan;
  const std::string_view call = record.quoted_name.substr(1, record.quoted_name.size() - 2);
  Report(is_nan ? Cause::KIND_NAN : Cause::KIND_INFINITY, call,
         absl::StrCat(call, " had ", is_nan ? "a NaN" : "an infinity"));
}

void AnomalyWatch::EndStep(const v1::StepSummary& summary, double spike_factor) {
  if (has_had_backward_) overflows_in_a_row_ = has_overflowed_ ? overflows_in_a_row_ + 1 : 0;
  if (overflows_in_a_row_ == kMaxOverflowsInARow && has_loss_scaler_) {
    Report(Cause::KIND_INFINITY, "",
           absl::StrCat("gradients had overflowed ", kMaxOverflowsInARow, " times in a row"));
  }
  if (has_overflowed_ || spike_factor <= 0) return;
  if (summary.has_gradient_norm()) {
    NoteNorm(summary.gradient_norm(), "the gradient norm", spike_factor);
  } else if (summary.has_backward_norm()) {
    NoteNorm(summary.backward_norm(), "the largest gradient's norm", spike_factor);
  }
}

// A spike must also exceed every recent norm, or noise with a heavy tail would trigger again and
// again.
void AnomalyWatch::NoteNorm(double norm, std::string_view what, double spike_factor) {
  if (norms_.size() >= kFewestNorms && norm > std::ranges::max(norms_)) {
    std::vector<double> sorted(norms_.begin(), norms_.end());
    std::ranges::sort(sorted);
    const double median = sorted[sorted.size() / 2];
    if (median > 0 && norm > spike_factor * median) {
      Report(Cause::KIND_SPIKE, "",
             absl::StrFormat("%s rose to %.4g from a median of %.4g", what, norm, median));
    }
  }
  if (norms_.size() == kNormsKept) norms_.pop_front();
  norms_.push_back(norm);
}

void AnomalyWatch::Expect(Kind kind) {
  severity_in_step_ = std::max(severity_in_step_, SeverityOf(kind));
}

// Anomalies in consecutive steps count as one event, unless a later one is more severe.
void AnomalyWatch::Report(Kind kind, std::string_view call, std::string text) {
  if (severity_in_step_ == 0 && SeverityOf(kind) > severity_in_last_step_) {
    found_ = {.kind = kind, .step = step_, .call = std::string(call), .text = std::move(text)};
  }
  Expect(kind);
}

}  // namespace tensortap
