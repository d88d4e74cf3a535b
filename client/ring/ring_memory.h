// Creates a ring's memory for its writer. The memory is a sealed memfd, which is mapped and has its
// header filled in.
//
// Ownership: holds the descriptor and the mapping, which a forked child does not inherit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "common/libc/unique_fd.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

class RingMemory {
 public:
  // Returns null on failure, with errno set. The errno is EINVAL if `capacity` is not a power of
  // two within the limits.
  static std::unique_ptr<RingMemory> Create(std::size_t capacity);

  RingMemory(const RingMemory&) = delete;
  RingMemory& operator=(const RingMemory&) = delete;
  ~RingMemory();

  [[nodiscard]] int fd() const { return fd_.get(); }
  // Afterwards only the mapping holds the memory.
  UniqueFd TakeFd() { return std::move(fd_); }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] RingHeader& header() const { return *reinterpret_cast<RingHeader*>(mapping_); }

  // Copies at most capacity() bytes into the ring, wrapping around at its end.
  void CopyIn(std::uint64_t cursor, std::span<const std::byte> bytes) const {
    if (bytes.empty()) return;
    std::byte* const data = mapping_ + kRingDataOffset;
    const std::size_t offset = cursor & (capacity_ - 1);
    const std::size_t before_end = std::min(bytes.size(), capacity_ - offset);
    std::memcpy(data + offset, bytes.data(), before_end);
    if (before_end < bytes.size()) std::memcpy(data, &bytes[before_end], bytes.size() - before_end);
  }

 private:
  RingMemory(UniqueFd fd, std::byte* mapping, std::size_t capacity);

  UniqueFd fd_;
  std::byte* mapping_;
  std::size_t capacity_;
};

}  // namespace tensortap
