// Lets a trainer and its daemon check that a path leads both of them to the same folder. The
// folders may differ if either process runs in a container.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

// Identifies the folder at the absolute `path`, or else the nearest one above it that exists.
v1::FolderId IdentifyFolder(const std::string& path);

// InvalidArgument: at that path, this process sees a different folder from the process that made
// `theirs`. The message is for the trainer's user. An id from another machine always passes.
absl::Status CheckSameFolder(const v1::FolderId& theirs, const std::string& dump_path);

}  // namespace tensortap
