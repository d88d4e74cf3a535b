#include "daemon/checks/monitor_row.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace tensortap {
namespace {

using Monitor = v1::MonitorSettings;

constexpr std::size_t kMaxTextBytes = 512;

// Unlike std::max, it keeps a NaN from either side.
double Larger(double first, double second) {
  return std::isnan(second) ? second : std::max(first, second);
}

}  // namespace

MonitorRow::MonitorRow(const CheckRow& row, std::int32_t rank, std::int64_t order)
    : kind(row.Text("kind").substr(0, kMaxTextBytes)),
      name(row.Text("name").substr(0, kMaxTextBytes)),
      chunk(row.Integer("chunk")),
      call_id(order),
      tensor(row.Tensor("tensor")),
      zeros(row.Tensor("small").mean) {
  if (row.Number("micro_step", -1) >= 0) micro_step = row.Integer("micro_step");
  tag = absl::StrCat(chunk, ":", name, micro_step ? absl::StrCat(":", *micro_step) : "", "/rank",
                     rank, "/", row.Text("suffix").substr(0, kMaxTextBytes));
}

void MonitorRow::Merge(const MonitorRow& other) {
  if (!other.tensor.has_statistics) return;
  if (!tensor.has_statistics) {
    tensor = other.tensor;
    zeros = other.zeros;
    return;
  }
  tensor.max = Larger(tensor.max, other.tensor.max);
  tensor.min = -Larger(-tensor.min, -other.tensor.min);
  tensor.mean = ((tensor.mean * calls) + other.tensor.mean) / (calls + 1);
  zeros = ((zeros * calls) + other.zeros) / (calls + 1);
  tensor.norm = std::hypot(tensor.norm, other.tensor.norm);
  tensor.nans += other.tensor.nans;
  ++calls;
}

double MonitorRow::Value(MonitorOp op) const {
  if (!has_value(op)) return MeasuredTensor::kNone;
  if (op == Monitor::norm) return tensor.norm;
  if (op == Monitor::mean) return tensor.mean;
  if (op == Monitor::min) return tensor.min;
  if (op == Monitor::nans) return tensor.nans;
  return op == Monitor::zeros ? zeros : tensor.max;
}

bool MonitorRow::has_value(MonitorOp op) const {
  if (!tensor.has_statistics || op == Monitor::shape || op == Monitor::dtype) return false;
  return op == Monitor::zeros ? !std::isnan(zeros) : op != Monitor::id || tensor.shape.empty();
}

bool MonitorRow::is_gradient() const { return kind == "actv_grad" || kind.starts_with("grad_"); }

}  // namespace tensortap
