// Extends a pass so that it also sums a strand's part of a weight's checksum.
#pragma once

#include <cstdint>

#include "client/cuda/block_sums.h"
#include "client/cuda/launch.h"
#include "client/cuda/strand.h"
#include "client/stats/checksum_factors.h"
#include "client/stats/sketch_signs.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

// Holds what every axis but 0 contributes to the factors of a strand's elements. Steps along such
// an axis stay within one segment.
struct StrandFactors {
  void Include(const Job& job, unsigned position, std::uint64_t index) {
    const unsigned axis = job.axes[position].number;
    const auto offset = static_cast<unsigned>(index % stats::kSegmentLength);
    shared *= stats::SegmentFactor(axis, index / stats::kSegmentLength);
    if (position == job.walked_axis) {
      step_offset = offset;
    } else {
      shared *= stats::OffsetFactor(axis, offset);
    }
  }

  std::uint64_t shared;
  unsigned step_offset;  // This is the first step's offset in its segment of the walked axis.
};

// `Pass` must sum its sketch in doubles, and never fail.
template <typename Pass>
class WeightPass : public Pass {
 public:
  WeightPass(const Pass& pass, const Job& job, const Strand& strand, StrandFactors factors)
      : Pass(pass), job_(job), column_(job.axes[0].origin + strand.column), factors_(factors) {
    FindLaneFactors();
  }

  template <typename Bits>
  void Add(const Bits& bits, std::uint32_t signs) {
    Pass::Add(bits, signs);
    std::uint64_t sum = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < Pass::kLanes; ++lane) {
      sum += bits.Number(lane, size_) * lane_factors_[lane];
    }
    if (job_.walked_axis == 0) {
      column_ += ColumnsPerStep(job_.lanes);
      FindLaneFactors();
    } else {
      sum *= stats::OffsetFactor(job_.axes[job_.walked_axis].number, factors_.step_offset);
      factors_.step_offset += kSketchBuckets;
    }
    checksum_ += sum;
  }

  void Commit(BlockSums& sums, unsigned thread) const {
    Pass::Commit(sums, thread);
    sums.AddToChecksum(thread, checksum_ * factors_.shared);
  }

 private:
  void FindLaneFactors() {
    const unsigned axis = job_.axes[0].number;
    const auto offset = static_cast<unsigned>(column_ % stats::kSegmentLength);
    std::uint64_t segment = stats::SegmentFactor(axis, column_ / stats::kSegmentLength);
    const std::uint64_t next = stats::SegmentFactor(axis, (column_ / stats::kSegmentLength) + 1);
#pragma GCC unroll 8
    for (unsigned lane = 0; lane < Pass::kLanes; ++lane) {
      if (offset + lane == stats::kSegmentLength) segment = next;
      lane_factors_[lane] =
          segment * stats::OffsetFactor(axis, (offset + lane) % stats::kSegmentLength);
    }
  }

  const Job& job_;
  unsigned size_ = ElementSize(job_.type);
  std::uint64_t column_;
  StrandFactors factors_;
  std::uint64_t lane_factors_[Pass::kLanes] = {};
  std::uint64_t checksum_ = 0;
};

}  // namespace tensortap::cuda
