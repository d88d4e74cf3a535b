#include "hooks/native/dataflow/unwritten_memory.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace tensortap {
namespace {

constexpr std::int64_t kMaxSamples = 32;
constexpr std::size_t kMaxFilledExtents = 1024;

}  // namespace

UnwrittenMemory::UnwrittenMemory(const Region& fresh)
    : fresh_(fresh.extent),
      sample_bytes_(std::min<std::int64_t>(sizeof(Sample::bits), fresh_.end() - fresh_.begin())) {
  if (!fresh.is_on_host) return;
  const std::int64_t last = fresh_.end() - sample_bytes_;
  const std::int64_t step = ((last - fresh_.begin()) / sample_bytes_ / kMaxSamples) + 1;
  samples_.reserve(kMaxSamples + 1);
  for (std::int64_t address = fresh_.begin(); address < last; address += step * sample_bytes_) {
    samples_.push_back({.address = address, .bits = BitsAt(address)});
  }
  samples_.push_back({.address = last, .bits = BitsAt(last)});
}

// Bytes that two of the filled extents share count twice, which errs on the side of showing a NaN.
bool UnwrittenMemory::Overlaps(const Extent& extent) const {
  std::int64_t left = fresh_.SharedBytes(extent).value_or(0);
  for (const Extent& filled : filled_) left -= filled.SharedBytes(extent).value_or(left);
  return left > 0;
}

// Only the samples within the tensor are read, since the rest of the memory may have been freed.
bool UnwrittenMemory::IsInDoubt(const Region& region) const {
  return is_in_doubt_ ||
         (region.is_on_host && std::ranges::any_of(samples_, [&](const Sample& sample) {
            return sample.address >= region.extent.begin() &&
                   sample.address + sample_bytes_ <= region.extent.end() &&
                   BitsAt(sample.address) != sample.bits;
          }));
}

bool UnwrittenMemory::Fill(const Extent& written) {
  if (written.Covers(fresh_)) return false;
  ExpectChange(written);
  if (std::ranges::any_of(filled_, [&](const Extent& each) { return each.Covers(written); })) {
    return true;
  }
  Extent joined = written;
  std::erase_if(filled_,
                [&](const Extent& each) { return joined.Covers(each) || joined.Join(each); });
  filled_.push_back(joined);
  return filled_.size() <= kMaxFilledExtents && Overlaps(fresh_);
}

void UnwrittenMemory::ExpectChange(const Extent& extent) {
  std::erase_if(samples_, [&](const Sample& sample) {
    return extent.MayOverlap({sample.address, sample_bytes_});
  });
}

std::uint64_t UnwrittenMemory::BitsAt(std::int64_t address) const {
  std::uint64_t bits = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  std::memcpy(&bits, reinterpret_cast<const void*>(address), sample_bytes_);
  return bits;
}

}  // namespace tensortap
