// Does one thread's share of a launch. The tests run this code on the host.
//
// The driver compiles this when a job first uses it, so each pass is instantiated as few times as
// speed allows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "client/cuda/block_sums.h"
#include "client/cuda/elements.h"
#include "client/cuda/launch.h"
#include "client/cuda/passes.h"
#include "client/cuda/sign_bits.h"
#include "client/cuda/strand.h"
#include "client/cuda/weight_pass.h"
#include "client/stats/small_floats.h"
#include "proto/abi/statistics.h"

namespace tensortap::cuda {

template <bool kIsWeight>
class ThreadWork {
 public:
  ThreadWork(const Job& job, BlockSums& sums, unsigned thread)
      : job_(job), columns_(job.axes[0]), sums_(sums), thread_(thread) {}

  void Run(std::uint32_t number) {
#pragma GCC unroll 1
    for (; number < job_.strands; number += job_.blocks * kBlockThreads) {
      if constexpr (kIsWeight) factors_ = {.shared = job_.factor, .step_offset = 0};
      const Strand strand = FindStrand(job_, number, [&](unsigned position, std::uint64_t index) {
        if constexpr (kIsWeight) factors_.Include(job_, position, index);
      });
      if (strand.steps <= 0) continue;
      const Strand whole = StepsInRow(job_, strand, job_.lanes);
      const bool summed = whole.steps > 0 && SumVectors(whole);
      if (!summed || whole.steps != strand.steps) SumLanes(strand, summed ? whole : Strand{});
    }
  }

 private:
  [[nodiscard]] bool along_row() const { return job_.walked_axis == 0; }

  // Returns false if the strand is left to the general pass.
  bool SumVectors(const Strand& strand) {
    const std::uint32_t lane_signs = LaneSigns(strand, job_.lanes);
    switch (job_.type) {
      case ElementType::kBfloat16:
        return SumPacked<ElementType::kBfloat16>(strand, lane_signs);
      case ElementType::kFloat16:
        return SumPacked<ElementType::kFloat16>(strand, lane_signs);
      case ElementType::kFloat32:
        return SumPacked<ElementType::kFloat32>(strand, lane_signs);
      default:
        return false;
    }
  }

  template <ElementType Type>
  bool SumPacked(const Strand& strand, std::uint32_t lane_signs) {
    using Vector = Packed<Type, kVectorBytes / ElementSize(Type)>;
    if constexpr (kIsWeight) {
      return job_.lanes != 1 &&
             Sum(strand, lane_signs, WeightPass(CarefulPass<Vector>(), job_, strand, factors_));
    } else {
      if (job_.lanes == 1) {
        return !along_row() && Sum(strand, lane_signs, PlainPass<Packed<Type, 1>, false>());
      }
      return (along_row() ? Sum(strand, lane_signs, PlainPass<Vector, true>())
                          : Sum(strand, lane_signs, PlainPass<Vector, false>())) ||
             Sum(strand, lane_signs, CarefulPass<Vector>());
    }
  }

  // Sums, lane by lane, the steps of `strand` that lie in the row and come before or after
  // `summed`.
  void SumLanes(const Strand& strand, const Strand& summed) {
    const int before = summed.steps > 0 && summed.column != strand.column ? 1 : 0;
    // A packed type has one lane, and one more part for its elements' second values.
    const int end = (2 * job_.lanes) + stats::ValuesPerElement(job_.type) - 1;
#pragma GCC unroll 1
    for (int part = before == 0 ? job_.lanes : 0; part < end; ++part) {
      Strand single = strand;
      if (part < job_.lanes) {
        single.steps = before;
      } else {
        single = StepsFrom(job_, strand, before + summed.steps);
      }
      const int lane = part & (job_.lanes - 1);
      single.address += lane * columns_.stride;
      single.column += lane;
      single = StepsInRow(job_, single, 1);
      const int value = part < 2 * job_.lanes ? 0 : 1;
      single.bucket += value * stats::kSecondValueBuckets;
      if (single.steps > 0) SumSingle(single, value);
    }
  }

  void SumSingle(const Strand& single, int value) {
    const GeneralPass pass(job_.type, value);
    if constexpr (kIsWeight) {
      // An element's bits count only once.
      const StrandFactors factors = value == 0 ? factors_ : StrandFactors{};
      Sum(single, LaneSigns(single, 1), WeightPass(pass, job_, single, factors));
    } else {
      Sum(single, LaneSigns(single, 1), pass);
    }
  }

  template <typename Pass>
  bool Sum(const Strand& strand, std::uint32_t lane_signs, Pass pass) {
    const std::byte* address = strand.address;
#pragma GCC unroll 1
    for (int first = 0; first < strand.steps; first += Pass::kBatch) {
      const int left = strand.steps - first;
      decltype(pass.Fetch(address)) batch[Pass::kBatch] = {};
#pragma GCC unroll 8
      for (int step = 0; step < Pass::kBatch; ++step) {
        if (step < left) batch[step] = pass.Fetch(address);
        address += strand.step_bytes;
      }
      const std::uint64_t signs = Pass::kSignPerLane ? OctetsOfSigns(strand, first, Pass::kBatch)
                                                     : strand.step_signs >> first;
#pragma GCC unroll 8
      for (int step = 0; step < Pass::kBatch; ++step) {
        if (step >= left) break;
        pass.Add(batch[step],
                 static_cast<std::uint32_t>(signs >> (Pass::kSignPerLane ? 8 * step : step)));
      }
      if (!pass.EndBatch()) return false;
    }
    if (!pass.IsExact()) return false;

    const unsigned bucket = strand.bucket + static_cast<unsigned>(IndexOf(strand));
#pragma GCC unroll 8
    for (int lane = 0; lane < Pass::kLanes; ++lane) {
      sums_.AddToSketch(thread_, bucket + lane, pass.Sketch(lane, lane_signs));
    }
    pass.Commit(sums_, thread_);
    return true;
  }

  // Returns the signs on axis 0 if they are the same at every step, and otherwise 0.
  [[nodiscard]] std::uint32_t LaneSigns(const Strand& strand, int lanes) const {
    return along_row() ? 0 : SignReader(columns_.number).Neighbours(IndexOf(strand), lanes);
  }

  // Returns a byte for each of `count` steps from `first`, with a bit for each lane.
  [[nodiscard]] std::uint64_t OctetsOfSigns(const Strand& strand, int first, int count) const {
    SignReader reader(columns_.number);
    std::uint64_t octets = 0;
#pragma GCC unroll 1
    for (int step = first + count - 1; step >= first; --step) {
      auto octet = 0 - static_cast<std::uint32_t>((strand.step_signs >> step) & 1);
      if (along_row()) {
        const int offset = step * ColumnsPerStep(job_.lanes);
        octet ^= reader.Neighbours(IndexOf(strand) + offset, job_.lanes);
      }
      octets = (octets << 8) | (octet & 0xFF);
    }
    return octets;
  }

  [[nodiscard]] std::uint64_t IndexOf(const Strand& strand) const {
    return columns_.origin + strand.column;
  }

  const Job& job_;
  const Axis& columns_;
  BlockSums& sums_;
  unsigned thread_;
  StrandFactors factors_{};  // These belong to a weight's current strand.
};

// Returns the job that a block works on.
inline unsigned JobOf(const Launch& launch, unsigned block) {
  unsigned job = 0;
  while (block >= launch.block_ends[job]) ++job;
  return job;
}

template <bool kIsWeight>
void DoThreadsShare(const Launch& launch, unsigned block, unsigned thread, BlockSums& sums) {
  const unsigned job = JobOf(launch, block);
  const unsigned first_block = launch.block_ends[job] - launch.jobs[job].blocks;
  ThreadWork<kIsWeight>(launch.jobs[job], sums, thread)
      .Run(((block - first_block) * kBlockThreads) + thread);
}

}  // namespace tensortap::cuda
