// Unix stream sockets between processes of one user, at paths of any length, and the files that
// lie beside them. Every descriptor is non-blocking and closed on exec.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

// Creates the socket's file with mode 0600. The file must not exist yet.
absl::StatusOr<UniqueFd> ListenAt(const std::string& path);

// NotFound: nothing listens there.
// Unavailable: the listener's queue is full.
// PermissionDenied: the listener is another user's.
absl::StatusOr<UniqueFd> ConnectTo(const std::string& path);

// Unavailable: nobody is waiting.
// PermissionDenied: the peer was another user's, and has been turned away.
absl::StatusOr<UniqueFd> AcceptFrom(int listener);

// Opens a lock file or a log for appending, and creates it if need be. It follows no symbolic link.
absl::StatusOr<UniqueFd> OpenPrivateFile(const std::string& path);

}  // namespace tensortap
