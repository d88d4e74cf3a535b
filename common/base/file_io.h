// Reads and writes whole buffers at given offsets of a file, and computes their checksums.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace tensortap {

// WriteAt and ReadAt continue after short transfers and signals. They return 0, or else an errno.

// Writes at most eight parts, one after another, with one system call if it can.
[[nodiscard]] int WriteAt(int fd, std::uint64_t offset, std::span<const std::string_view> parts);
[[nodiscard]] int WriteAt(int fd, std::uint64_t offset, std::string_view bytes);

// Returns ENODATA if the file ends before `bytes` is full.
[[nodiscard]] int ReadAt(int fd, std::uint64_t offset, std::span<char> bytes);

// Returns the value that is stored at `at`, which need not be aligned.
template <typename Value>
Value LoadAt(const char* at) {
  Value value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// Returns zlib's CRC-32 of `bytes`, continuing from `crc`.
std::uint32_t Crc32(std::string_view bytes, std::uint32_t crc = 0);

}  // namespace tensortap
