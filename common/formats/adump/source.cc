#include "common/formats/adump/source.h"

#include <algorithm>
#include <cerrno>
#include <span>

#include "absl/status/status.h"
#include "common/base/file_io.h"

namespace tensortap::adump {

absl::StatusOr<std::string_view> Source::Read(std::uint64_t offset, std::uint64_t count,
                                              std::string& buffer) const {
  if (offset > size_ || count > size_ - offset) {
    return absl::DataLossError("the file ends sooner than its header says");
  }
  if (in_memory()) return bytes_.substr(offset, count);
  if (on_read_) on_read_();
  if (buffer.size() < count) buffer.resize(count);
  const int error = ReadAt(fd_, offset, std::span(buffer.data(), count));
  if (error == ENODATA) return absl::DataLossError("the file shrank while it was being read");
  if (error != 0) return absl::ErrnoToStatus(error, "cannot read the file");
  return std::string_view(buffer.data(), count);
}

absl::Status Source::ReadInBlocks(std::uint64_t offset, std::uint64_t count,
                                  BlockConsumer consume) const {
  constexpr std::uint64_t kBlockBytes = std::uint64_t{1} << 20;
  std::string buffer;
  for (std::uint64_t done = 0; done < count; done += kBlockBytes) {
    const absl::StatusOr<std::string_view> block =
        Read(offset + done, std::min(kBlockBytes, count - done), buffer);
    if (!block.ok()) return block.status();
    if (absl::Status status = consume(*block); !status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace tensortap::adump
