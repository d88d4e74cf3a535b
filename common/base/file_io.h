#ifndef TENSORTAP_COMMON_BASE_FILE_IO_H_
#define TENSORTAP_COMMON_BASE_FILE_IO_H_

#include <cstdint>
#include <span>
#include <string_view>

namespace tensortap {

// These carry on after short transfers and signals. Each returns 0, or the errno that stopped it.

// Writes at most eight parts, one after another, with one system call if it can.
[[nodiscard]] int WriteAt(int fd, std::uint64_t offset, std::span<const std::string_view> parts);
[[nodiscard]] int WriteAt(int fd, std::uint64_t offset, std::string_view bytes);

// ENODATA if the file ends first.
[[nodiscard]] int ReadAt(int fd, std::uint64_t offset, std::span<char> bytes);

// zlib's CRC-32, continuing from `crc`.
std::uint32_t Crc32(std::string_view bytes, std::uint32_t crc = 0);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_BASE_FILE_IO_H_
