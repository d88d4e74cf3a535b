#include "common/base/file_io.h"

#include <libdeflate.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace tensortap {

int WriteAt(int fd, std::uint64_t offset, std::span<const std::string_view> parts) {
  for (std::size_t written = 0;;) {
    std::array<iovec, 8> vectors{};
    int count = 0;
    std::size_t to_skip = written;
    for (std::string_view part : parts) {
      const std::size_t skipped = std::min(to_skip, part.size());
      to_skip -= skipped;
      part.remove_prefix(skipped);
      if (part.empty()) continue;
      vectors.at(count++) = {.iov_base = const_cast<char*>(part.data()), .iov_len = part.size()};
    }
    if (count == 0) return 0;
    const ssize_t result = pwritev(fd, vectors.data(), count, static_cast<off_t>(offset + written));
    if (result == 0) return EIO;
    if (result < 0 && errno != EINTR) return errno;
    if (result > 0) written += result;
  }
}

int WriteAt(int fd, std::uint64_t offset, std::string_view bytes) {
  return WriteAt(fd, offset, std::span(&bytes, 1));
}

int ReadAt(int fd, std::uint64_t offset, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t result = pread(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (result == 0) return ENODATA;
    if (result < 0 && errno != EINTR) return errno;
    if (result < 0) continue;
    bytes = bytes.subspan(result);
    offset += result;
  }
  return 0;
}

std::uint32_t Crc32(std::string_view bytes, std::uint32_t crc) {
  // libdeflate takes a null pointer as a request to start over.
  return bytes.empty() ? crc : libdeflate_crc32(crc, bytes.data(), bytes.size());
}

}  // namespace tensortap
