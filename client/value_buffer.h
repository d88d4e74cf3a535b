// Encodes values as proto/abi/records.h lays them out.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_CLIENT_VALUE_BUFFER_H_
#define TENSORTAP_CLIENT_VALUE_BUFFER_H_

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

// Statistics that a device has yet to deliver. They get a ticket only when their record is sent,
// which may be before or after they arrive.
struct DeviceSlot {
  std::uint64_t id = 0;
  bool resolved = false;
  std::optional<Statistics> statistics;  // Empty if lost.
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

  // `head` has the labels; the rest is filled in. `statistics` is null if there are none.
  void AddTensor(TensorHead head, const TensorView& tensor, const Statistics* statistics);
  void AddDeviceTensor(TensorHead head, const TensorView& tensor, std::shared_ptr<DeviceSlot> slot);
  // For the tensor that AddTensor added last.
  void SetRawChecksum(std::uint32_t raw_checksum);

  // Whether it outgrew a record, or memory ran out. The bytes are then unusable.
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

  std::byte* data_ = nullptr;  // From malloc, which fails without throwing.
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  std::size_t last_head_end_ = 0;  // It is 0 until there is a tensor.
  bool overflowed_ = false;
  bool has_non_finite_ = false;
  std::vector<TicketPlace> ticket_places_;
};

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_VALUE_BUFFER_H_
