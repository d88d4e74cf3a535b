#include "client/value_buffer.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "proto/abi/ring_layout.h"

namespace tensortap {
namespace {

constexpr std::size_t kFirstCapacity = 512;
constexpr std::size_t kLargestCapacityKept = std::size_t{256} << 10;
// Leaves room for the record's own struct.
constexpr std::size_t kMaxBytes = kMaxRecordBytes - 64;

}  // namespace

ValueBuffer::~ValueBuffer() { std::free(data_); }

void ValueBuffer::Clear() {
  if (capacity_ > kLargestCapacityKept) {
    std::free(std::exchange(data_, nullptr));
    capacity_ = 0;
  }
  size_ = 0;
  last_head_end_ = 0;
  overflowed_ = false;
  has_non_finite_ = false;
  ticket_places_.clear();
}

void ValueBuffer::AddText(ValueTag tag, std::string_view text) {
  Add(tag);
  Add(static_cast<std::uint32_t>(text.size()));
  AddBytes(text.data(), text.size());
}

void ValueBuffer::AddBuffer(const ValueBuffer& other) {
  for (const TicketPlace& place : other.ticket_places_) {
    ticket_places_.push_back({.offset = size_ + place.offset, .slot = place.slot});
  }
  AddBytes(other.data_, other.size_);
  overflowed_ |= other.overflowed_;
  has_non_finite_ |= other.has_non_finite_;
}

void ValueBuffer::AddTensor(TensorHead head, const TensorView& tensor,
                            const Statistics* statistics) {
  AddHead(head, tensor, statistics != nullptr ? StatisticsState::kPresent : StatisticsState::kNone);
  if (statistics == nullptr) return;
  Add(*statistics);
  has_non_finite_ |= statistics->nan_count != 0 || statistics->inf_count != 0;
}

void ValueBuffer::AddDeviceTensor(TensorHead head, const TensorView& tensor,
                                  std::shared_ptr<DeviceSlot> slot) {
  AddHead(head, tensor, StatisticsState::kOnDevice);
  ticket_places_.push_back({.offset = size_, .slot = std::move(slot)});
  Add(std::uint64_t{0});
}

void ValueBuffer::SetRawChecksum(std::uint32_t raw_checksum) {
  if (overflowed_ || last_head_end_ == 0) return;
  std::byte* const head = data_ + last_head_end_ - sizeof(TensorHead);
  std::memcpy(head + offsetof(TensorHead, raw_checksum), &raw_checksum, sizeof raw_checksum);
}

void ValueBuffer::AddProducer(const TensorProducer& producer) {
  if (overflowed_ || last_head_end_ == 0) return;
  std::byte* const field =
      data_ + last_head_end_ - sizeof(TensorHead) + offsetof(TensorHead, producers);
  std::uint16_t count = 0;
  std::memcpy(&count, field, sizeof count);
  if (++count == 0) return;
  std::memcpy(field, &count, sizeof count);
  Add(producer);
}

bool ValueBuffer::Grow(std::size_t extra) {
  if (extra <= kMaxBytes - size_) {
    const std::size_t wanted = std::clamp(2 * (size_ + extra), kFirstCapacity, kMaxBytes);
    if (void* grown = std::realloc(data_, wanted)) {
      data_ = static_cast<std::byte*>(grown);
      capacity_ = wanted;
      return true;
    }
  }
  overflowed_ = true;
  return false;
}

void ValueBuffer::AddHead(TensorHead head, const TensorView& tensor, StatisticsState state) {
  head.element_type = tensor.type;
  head.rank = static_cast<std::uint8_t>(tensor.rank);
  head.state = state;
  Add(ValueTag::kTensor);
  Add(head);
  last_head_end_ = size_;
  AddBytes(tensor.shape, tensor.rank * sizeof(std::int64_t));
}

}  // namespace tensortap
