#include "tools/analysis/msprobe/tensor_metrics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/formats/tensor/tensor_file.h"

namespace tensortap::analysis {
namespace {

using Outcome = TensorMetrics::Outcome;

constexpr double kTiny = 0x1p-52;

class Sums {
 public:
  explicit Sums(double in_place_of_zero) : in_place_of_zero_(in_place_of_zero) {}

  void Add(double tested, double trusted) {
    if (!std::isfinite(tested) || !std::isfinite(trusted)) {
      if (std::isnan(tested) != std::isnan(trusted) || std::isinf(tested) != std::isinf(trusted))
        metrics_.outcome = Outcome::kNonFinitesDiffer;
      tested = trusted = 0;
    }
    const double error = std::abs(tested - trusted);
    const double relative = error / (trusted == 0 ? in_place_of_zero_ : std::abs(trusted));
    ++metrics_.elements;
    product_ += tested * trusted;
    tested_squares_ += tested * tested;
    trusted_squares_ += trusted * trusted;
    error_squares_ += error * error;
    metrics_.largest_error = std::max(metrics_.largest_error, error);
    metrics_.largest_relative_error = std::max(metrics_.largest_relative_error, relative);
    within_one_ += relative < 0.001 ? 1 : 0;
    within_five_ += relative < 0.005 ? 1 : 0;
  }

  TensorMetrics Finish() {
    const double a = std::sqrt(tested_squares_);
    const double b = std::sqrt(trusted_squares_);
    const double cosine = a <= kTiny && b <= kTiny   ? 1
                          : a <= kTiny || b <= kTiny ? NAN
                                                     : product_ / a / b;
    metrics_.cosine = cosine > 0.9999 ? std::round(cosine * 1e6) / 1e6 : cosine;
    metrics_.distance = std::sqrt(error_squares_);
    metrics_.within_one_thousandth = within_one_ / static_cast<double>(metrics_.elements);
    metrics_.within_five_thousandths = within_five_ / static_cast<double>(metrics_.elements);
    return metrics_;
  }

 private:
  double in_place_of_zero_;
  TensorMetrics metrics_;
  double product_ = 0;
  double tested_squares_ = 0;
  double trusted_squares_ = 0;
  double error_squares_ = 0;
  double within_one_ = 0;
  double within_five_ = 0;
};

}  // namespace

TensorMetrics MeasureFiles(const std::string& tested, const std::string& trusted,
                           double in_place_of_zero) {
  absl::StatusOr<TensorFile> a = TensorFile::Open(tested);
  absl::StatusOr<TensorFile> b = TensorFile::Open(trusted);
  if (!a.ok() || !b.ok())
    return {.outcome = Outcome::kUnreadable,
            .problem = std::string((a.ok() ? b : a).status().message())};
  if (a->shape() != b->shape())
    return {.outcome = Outcome::kShapesDiffer, .problem = "The shapes differ."};
  if (a->is_empty()) return {.outcome = Outcome::kUnreadable, .problem = "The tensors are empty."};
  Sums sums(in_place_of_zero);
  std::array<double, 1024> left;
  std::array<double, 1024> right;
  while (const std::size_t count = std::min(a->Read(left), b->Read(right))) {
    for (std::size_t i = 0; i < count; ++i) sums.Add(left[i], right[i]);
  }
  return sums.Finish();
}

}  // namespace tensortap::analysis
