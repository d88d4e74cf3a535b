// The bytes of the kernel files that are still arriving: in memory while they are few and small,
// and otherwise in hidden files.
//
// Threading: one caller at a time.
#ifndef TENSORTAP_DAEMON_KERNELS_SPOOL_H_
#define TENSORTAP_DAEMON_KERNELS_SPOOL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/files/folder.h"
#include "common/formats/adump/source.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

class Spool {
 public:
  static constexpr std::size_t kMaxFileMemory = std::size_t{8} << 20;
  static constexpr std::size_t kMaxMemory = std::size_t{16} << 20;

  // `folder` gives the place of the hidden files, which must outlive it.
  Spool(std::function<absl::StatusOr<const Folder*>()> folder, std::function<void()> keep_alive)
      : find_folder_(std::move(folder)), keep_alive_(std::move(keep_alive)) {}

  // The second part is what wraps around the ring. After a failure the file has what it had before.
  absl::Status Append(std::uint64_t id, std::array<std::string_view, 2> parts);

  // Valid until the next call of anything else.
  absl::StatusOr<adump::Source> Read(std::uint64_t id);

  // Makes the bytes a file of that name, by renaming where it can. Only Discard may follow.
  absl::Status Save(std::uint64_t id, const Folder& target, const std::string& name);

  void Discard(std::uint64_t id);

 private:
  struct Entry {
    std::string bytes;
    std::uint64_t size = 0;
    bool is_on_disk = false;
  };

  bool MakeRoom(Entry& entry, std::size_t added);
  void FreeMemory(Entry& entry);
  absl::Status Open(std::uint64_t id, const Entry& entry);

  std::function<absl::StatusOr<const Folder*>()> find_folder_;
  std::function<void()> keep_alive_;
  const Folder* folder_ = nullptr;
  absl::flat_hash_map<std::uint64_t, Entry> entries_;
  std::size_t memory_ = 0;  // The capacity of the entries that hold bytes.
  std::string spare_;       // Fresh pages would cost more than the copy.

  // Thousands of files may be arriving, so only the one used last is open.
  UniqueFd file_;
  std::uint64_t file_id_ = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_KERNELS_SPOOL_H_
