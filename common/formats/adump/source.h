// A Source gives the bytes of one of adump's files, from memory or from disk. It owns neither the
// memory nor the descriptor.
//
// A file is read instead of being mapped. So its pages never count as our memory, and a file that
// shrinks gives an error instead of a signal.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensortap::adump {

// Takes bytes that last only for the call. A failure ends the reading.
using BlockConsumer = absl::FunctionRef<absl::Status(std::string_view)>;

class Source {
 public:
  explicit Source(std::string_view bytes) : bytes_(bytes), size_(bytes.size()) {}
  // Covers the first `size` bytes of an open file. `on_read` is called at each read, and so at
  // least once for every few megabytes, which lets the caller show that it is making progress.
  Source(int fd, std::uint64_t size, std::function<void()> on_read = {})
      : fd_(fd), size_(size), on_read_(std::move(on_read)) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool in_memory() const { return fd_ < 0; }

  // The result lies in the source's own memory or in `buffer`, which grows as needed.
  absl::StatusOr<std::string_view> Read(std::uint64_t offset, std::uint64_t count,
                                        std::string& buffer) const;
  absl::Status ReadInBlocks(std::uint64_t offset, std::uint64_t count, BlockConsumer consume) const;

 private:
  std::string_view bytes_;
  int fd_ = -1;
  std::uint64_t size_;
  std::function<void()> on_read_;
};

}  // namespace tensortap::adump
