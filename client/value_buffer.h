// Encodes values as proto/abi/records.h lays them out.
//
// Threading: one caller at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "client/stats/tensor_view.h"
#include "proto/abi/records.h"

namespace tensortap {

// Holds statistics that a device has yet to deliver. They get a ticket only when their record is
// sent, which may be before or after they arrive.
struct DeviceSlot {
  std::uint64_t id = 0;
  bool resolved = false;
  std::optional<Statistics> statistics;  // This is empty if the statistics were lost.
  std::uint32_t checksum = 0;
  std::uint32_t raw_checksum = 0;
};

class ValueBuffer {
 public:
  struct TicketPlace {
    std::size_t offset;
    std::shared_ptr<DeviceSlot> slot;
  };

  ValueBuffer() = default;
  ValueBuffer(const ValueBuffer&) = delete;
  ValueBuffer& operator=(const ValueBuffer&) = delete;
  ~ValueBuffer();

  void Clear();

  template <typename Plain>
  void Add(const Plain& value) {
    AddBytes(&value, sizeof value);
  }
  void AddText(ValueTag tag, std::string_view text);
  void AddBuffer(const ValueBuffer& other);

  // The caller sets the labels in `head`, and the other fields are filled in here. `statistics` is
  // null if there are none.
  void AddTensor(TensorHead head, const TensorView& tensor, const Statistics* statistics);
  void AddDeviceTensor(TensorHead head, const TensorView& tensor, std::shared_ptr<DeviceSlot> slot);
  // Sets the raw checksum of the tensor that AddTensor added last.
  void SetRawChecksum(std::uint32_t raw_checksum);
  // Gives one more producer to the tensor that was added last. Nothing else may be added between.
  void AddProducer(const TensorProducer& producer);

  // Returns whether the values outgrew a record, or memory ran out. The bytes are then unusable.
  [[nodiscard]] bool overflowed() const { return overflowed_; }
  void MarkOverflowed() { overflowed_ = true; }

  [[nodiscard]] bool has_non_finite() const { return has_non_finite_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {data_, size_}; }
  [[nodiscard]] const std::vector<TicketPlace>& ticket_places() const { return ticket_places_; }
  std::span<TicketPlace> mutable_ticket_places() { return ticket_places_; }

 private:
  void AddBytes(const void* bytes, std::size_t count) {
    if (count == 0 || (count > capacity_ - size_ && !Grow(count))) return;
    std::memcpy(data_ + size_, bytes, count);
    size_ += count;
  }
  bool Grow(std::size_t extra);
  void AddHead(TensorHead head, const TensorView& tensor, StatisticsState state);

  std::byte* data_ = nullptr;  // The memory comes from malloc, which fails without throwing.
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  std::size_t last_head_end_ = 0;  // This is 0 until a tensor has been added.
  bool overflowed_ = false;
  bool has_non_finite_ = false;
  std::vector<TicketPlace> ticket_places_;
};

}  // namespace tensortap
