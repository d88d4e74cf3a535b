// Tries out, in a temporary folder, each operation that a dump needs from its file system.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "common/files/folder.h"

namespace tensortap {

inline constexpr char kFileSystemRemedy[] =
    "Dump to a local disk, or to a POSIX file system such as NFS or Lustre. If the dump is meant "
    "for "
    "an object store such as S3, copy it there afterwards.";

struct FileSystemCheck {
  // Unimplemented: the file system can't hold a dump, and the message is a clause that says why.
  // A lack of space or descriptors is no error here, since it may pass.
  absl::Status status;
  // This is the time by the file system's clock, in milliseconds since 1970.
  std::optional<std::int64_t> now_ms;
};

// Leaves nothing behind, provided that the file system can delete what it has made.
FileSystemCheck CheckFileSystem(const Folder& folder);

}  // namespace tensortap
