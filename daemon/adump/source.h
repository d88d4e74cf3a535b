// The bytes of one of adump's files, in memory or on disk. It owns neither.
//
// A file is read, not mapped, so that its pages never count as ours and one that shrinks gives an
// error instead of a signal.
#ifndef TENSORTAP_DAEMON_ADUMP_SOURCE_H_
#define TENSORTAP_DAEMON_ADUMP_SOURCE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap::adump {

class Source {
 public:
  explicit Source(std::string_view bytes) : bytes_(bytes), size_(bytes.size()) {}
  // The first `size` bytes of an open file.
  Source(int fd, std::uint64_t size) : fd_(fd), size_(size) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool in_memory() const { return fd_ < 0; }

  // The result lies in the source's own memory or in `buffer`, which grows as needed.
  absl::StatusOr<std::string_view> Read(std::uint64_t offset, std::uint64_t count,
                                        std::string& buffer) const;

 private:
  std::string_view bytes_;
  int fd_ = -1;
  std::uint64_t size_;
};

}  // namespace tensortap::adump

#endif  // TENSORTAP_DAEMON_ADUMP_SOURCE_H_
