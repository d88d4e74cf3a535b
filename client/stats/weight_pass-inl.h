// Declares the pass over a weight's block. It gives the usual sums, a sketch that is summed in
// doubles, and the block's part of the checksum.

// Highway includes this file once for each instruction set, so its guard toggles.
#if defined(TENSORTAP_CLIENT_STATS_WEIGHT_PASS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORTAP_CLIENT_STATS_WEIGHT_PASS_INL_H_
#undef TENSORTAP_CLIENT_STATS_WEIGHT_PASS_INL_H_
#else
#define TENSORTAP_CLIENT_STATS_WEIGHT_PASS_INL_H_
#endif

#include <cstdint>
#include <span>

#include "client/stats/block_pass-inl.h"
#include "client/stats/formats-inl.h"
#include "client/stats/totals.h"
#include "client/stats/traversal.h"
#include "hwy/highway.h"
#include "proto/abi/statistics.h"

HWY_BEFORE_NAMESPACE();
namespace tensortap::stats::HWY_NAMESPACE {

struct WeightSums {
  BlockSums<float> plain;  // These are the sums of a plain pass, without their sketch.
  alignas(64) double sketch[kSketchBuckets];  // The sketch is right if the block is finite.
  std::uint64_t checksum;
};

// Holds the checksum's factor for each element of a row, as `low + high * 2^32`. Only groups need
// the high halves. Most panels of a tensor have the same factors, so the last ones are kept.
class RowFactors {
 public:
  static constexpr int kCapacity = kMaxRowLength + kChunk;

  // Returns the low halves. The high ones follow kCapacity places later.
  HWY_INLINE const std::int32_t* For(const PanelFactors& factors, int columns, const Group& group) {
    const int offset = factors.column_offset;
    if (offset < first_ || offset + columns > end_) {
      end_ = offset + columns;
      first_ = end_ * group.size <= kMaxRowLength ? 0 : offset;
      Fill(factors.column_axis, group);
    }
    return halves_ + ((offset - first_) * group.size);
  }

 private:
  void Fill(unsigned axis, const Group& group);

  int first_ = 0;
  int end_ = 0;
  alignas(64) std::int32_t halves_[2 * kCapacity];
};

// Sums a block of float32, float16 or bfloat16, whose rows are contiguous and aligned.
void SumWeightBlock(ElementType type, std::span<const Panel> block, const Traversal& traversal,
                    RepeatedSigns& repeated, RowFactors& row_factors, WeightSums& sums);

}  // namespace tensortap::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TENSORTAP_CLIENT_STATS_WEIGHT_PASS_INL_H_
