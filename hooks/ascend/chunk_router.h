// Defines the dump callback, which runs on the runtime's thread and copies each chunk into the
// ring.
//
// A registered callback also gets the chunks of dumps that the host program opened itself. Those
// are passed on to where they would have gone without us: the host's callback, or the disk.
//
// Threading: the callback takes no lock, so closing a window, which joins that thread, can't
// deadlock.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "hooks/ascend/acl.h"
#include "hooks/ascend/session_calls.h"

namespace tensortap::ascend {

// The path of every file from our own windows contains this text, and no other path does.
inline constexpr std::string_view kOwnFolderMark = "/tensortap-acl-";

struct ChunkRoutes {
  // Our windows' chunks and the host's chunks are sent to these sessions, unless they are null.
  std::atomic<const SessionCalls*> own{nullptr};
  std::atomic<const SessionCalls*> hosts{nullptr};
  std::atomic<ChunkCallback> host_callback{nullptr};

  // This rises when the callback begins and again when it ends. The runtime's calls never overlap.
  std::atomic<std::uint64_t> activity{0};
  std::atomic<bool> saw_malformed{false};
};

ChunkRoutes& Routes();

std::int32_t OnChunk(const AclChunk* chunk, std::int32_t length) noexcept;

// Waits until chunks stop arriving, since older runtimes deliver some after aclmdlFinalizeDump.
void AwaitLateChunks();

}  // namespace tensortap::ascend
