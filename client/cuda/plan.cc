#include "client/cuda/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <span>

#include "client/cuda/elements.h"
#include "client/cuda/sign_bits.h"
#include "client/cuda/strand.h"
#include "client/stats/checksum_factors.h"

namespace tensortap::cuda {
namespace {

// Finding a strand and adding it to the block's sums cost about as much as this many steps.
constexpr std::int64_t kStepsOfOverhead = 6;
constexpr int kMinSteps = 8;
// A warp that meets a row's ragged end takes it lane by lane, so most warps must meet none.
constexpr std::int64_t kMinRaggedRow = 2048;

std::int64_t DivideUp(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

std::span<const Axis> AxesOf(const Job& job) { return {job.axes, job.axis_count}; }

bool GatherAxes(const TensorView& tensor, std::int64_t element_size, Job& job) {
  const auto order = [](const Axis& axis) {
    return axis.stride == 0 ? std::numeric_limits<std::int64_t>::max() : std::abs(axis.stride);
  };
  for (int index = tensor.rank - 1; index >= 0; --index) {
    const Axis axis = {.size = tensor.shape[index],
                       .stride = tensor.strides[index] * element_size,
                       .origin = tensor.origin == nullptr ? 0 : tensor.origin[index],
                       .digits = 0,
                       .number = static_cast<std::uint32_t>(tensor.rank - 1 - index)};
    if (axis.size == 1) {
      job.negative ^= axis.origin != 0 && SignReader(axis.number).IsNegative(axis.origin);
      job.bucket = (job.bucket + axis.origin) % kSketchBuckets;
      if (job.is_weight) job.factor *= stats::FactorAt(axis.number, axis.origin);
      continue;
    }
    if (job.axis_count == kMaxAxes) return false;
    int place = job.axis_count++;
    for (; place > 0 && order(job.axes[place - 1]) > order(axis); --place) {
      job.axes[place] = job.axes[place - 1];
    }
    job.axes[place] = axis;
  }
  if (job.axis_count == 0) {
    job.axes[job.axis_count++] = {.size = 1, .stride = 0, .origin = 0, .digits = 0, .number = 0};
  }
  return true;
}

bool AreRowsAligned(const Job& job) {
  return reinterpret_cast<std::uintptr_t>(job.data) % kVectorBytes == 0 &&
         std::ranges::all_of(AxesOf(job).subspan(1),
                             [](const Axis& axis) { return axis.stride % kVectorBytes == 0; });
}

int ChooseLanes(const Job& job, std::int64_t element_size) {
  const Axis& columns = job.axes[0];
  const auto lanes = static_cast<int>(kVectorBytes / element_size);
  if (!IsPacked(job.type) || columns.stride != element_size) return 1;
  const bool whole_vectors = AreRowsAligned(job) && columns.size % lanes == 0;
  return whole_vectors || columns.size >= kMinRaggedRow ? lanes : 1;
}

// Returns the axis with the most steps. Walking along a row costs a hash at each step, so a row is
// chosen only if it has many more.
int ChooseWalkedAxis(const Job& job) {
  const auto steps_on = [](std::int64_t size, int step) {
    return std::min<std::int64_t>(DivideUp(size, step), kMaxSteps);
  };
  int best = 0;
  std::int64_t most = steps_on(job.axes[0].size, ColumnsPerStep(job.lanes)) / kMinSteps;
  for (int position = 1; position < job.axis_count; ++position) {
    const std::int64_t steps = steps_on(job.axes[position].size, kSketchBuckets);
    if (steps > most || (steps == most && best != 0)) {
      best = position;
      most = steps;
    }
  }
  return best;
}

// Sets each axis's digits for the job's steps, and returns the number of strands.
double CountStrands(Job& job) {
  const std::int64_t reach = job.axes[0].size + (AreRowsAligned(job) ? 0 : job.lanes - 1);
  double strands = 1;
  for (int position = 0; position < job.axis_count; ++position) {
    Axis& axis = job.axes[position];
    std::int64_t digits = position == 0 ? DivideUp(reach, job.lanes) : axis.size;
    if (position == job.walked_axis) {
      const std::int64_t phases = position == 0 ? kWarpThreads : kSketchBuckets;
      const std::int64_t span = phases * job.steps;
      if (position != 0) digits += axis.origin % span;
      // An axis shorter than one step leaves no thread idle.
      if (digits > phases || (position != 0 && axis.origin != 0)) {
        digits = phases * DivideUp(digits, span);
      }
    }
    axis.digits = static_cast<std::uint32_t>(digits);
    strands *= static_cast<double>(digits);
  }
  return strands;
}

}  // namespace

bool PlanJob(const TensorView& tensor, std::uint32_t max_blocks, Job& job, bool is_weight) {
  const auto element_size = static_cast<std::int64_t>(ElementSize(tensor.type));
  job = {};
  job.data = static_cast<const std::byte*>(tensor.data);
  job.type = tensor.type;
  job.is_weight = is_weight;
  job.factor = 1;
  if (reinterpret_cast<std::uintptr_t>(job.data) % std::min<std::int64_t>(element_size, 8) != 0 ||
      !GatherAxes(tensor, element_size, job)) {
    return false;
  }
  job.lanes = static_cast<std::uint8_t>(ChooseLanes(job, element_size));
  job.walked_axis = static_cast<std::uint8_t>(ChooseWalkedAxis(job));

  // Long strands cost less for each element, and short ones keep every thread busy.
  const std::int64_t threads = std::int64_t{max_blocks} * kBlockThreads;
  std::int64_t least_time = std::numeric_limits<std::int64_t>::max();
  int best_steps = 0;
  for (int steps = kMaxSteps; steps >= kMinSteps; steps /= 2) {
    job.steps = static_cast<std::uint8_t>(steps);
    const double strands = CountStrands(job);
    if (strands > std::numeric_limits<std::int32_t>::max()) break;
    const std::int64_t time =
        DivideUp(static_cast<std::int64_t>(strands), threads) * (steps + kStepsOfOverhead);
    if (time >= least_time) continue;
    least_time = time;
    best_steps = steps;
  }
  if (best_steps == 0) return false;
  job.steps = static_cast<std::uint8_t>(best_steps);
  job.strands = static_cast<std::uint32_t>(CountStrands(job));
  // Blocks get equal shares, so that the last round doesn't run nearly empty.
  const std::int64_t blocks = DivideUp(job.strands, kBlockThreads);
  job.blocks = static_cast<std::uint32_t>(DivideUp(blocks, DivideUp(blocks, max_blocks)));
  return true;
}

std::int64_t ElementCount(const Job& job) {
  std::int64_t count = 1;
  for (const Axis& axis : AxesOf(job)) count *= axis.size;
  return count;
}

bool AreSame(const Job& a, const Job& b) {
  return a.data == b.data && a.type == b.type && a.bucket == b.bucket && a.negative == b.negative &&
         a.is_weight == b.is_weight && a.factor == b.factor &&
         std::ranges::equal(AxesOf(a), AxesOf(b));
}

}  // namespace tensortap::cuda
