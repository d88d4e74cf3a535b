// Stores the kernel files that are still arriving. They stay in memory while they are few and
// small, and go to hidden files otherwise.
//
// Threading: one caller at a time.
#pragma once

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

  // `folder` returns the folder for the hidden files. That folder must outlive the spool.
  Spool(std::function<absl::StatusOr<const Folder*>()> folder, std::function<void()> keep_alive)
      : find_folder_(std::move(folder)), keep_alive_(std::move(keep_alive)) {}

  // The second part is what wraps around the ring. After a failure the file has what it had before.
  absl::Status Append(std::uint64_t id, std::array<std::string_view, 2> parts);

  // The result is valid until any other method is called.
  absl::StatusOr<adump::Source> Read(std::uint64_t id);

  // Saves the bytes under `name`, by renaming their hidden file if possible. Only Discard may
  // follow.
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
  std::size_t memory_ = 0;  // This is the total capacity of the entries that are in memory.
  std::string spare_;  // A freed buffer is reused, since fresh pages would cost more than the copy.

  // Thousands of files may be arriving, so only the one used last is open.
  UniqueFd file_;
  std::uint64_t file_id_ = 0;
};

}  // namespace tensortap
