// The dump callback, which runs on the runtime's thread and copies each chunk into the ring.
//
// A registered callback gets the chunks of the host's own dumps too. Those also go where they would
// have gone without us: to the host's callback, or to disk.
//
// Threading: lock-free, so that closing a window, which joins that thread, can't deadlock.
#ifndef TENSORTAP_HOOKS_ASCEND_CHUNK_ROUTER_H_
#define TENSORTAP_HOOKS_ASCEND_CHUNK_ROUTER_H_

#include <atomic>
#include <cstdint>
#include <string_view>

#include "hooks/ascend/acl.h"
#include "hooks/ascend/session_calls.h"

namespace tensortap::ascend {

// In the path of every file of our own windows, and of no other.
inline constexpr std::string_view kOwnFolderMark = "/tensortap-acl-";

struct ChunkRoutes {
  // Where our windows' chunks and the host's are sent. Null for nowhere.
  std::atomic<const SessionCalls*> own{nullptr};
  std::atomic<const SessionCalls*> hosts{nullptr};
  std::atomic<ChunkCallback> host_callback{nullptr};

  // Rises as each call begins and as it ends. The runtime's calls never overlap.
  std::atomic<std::uint64_t> activity{0};
  std::atomic<bool> saw_malformed{false};
};

ChunkRoutes& Routes();

std::int32_t OnChunk(const AclChunk* chunk, std::int32_t length) noexcept;

// Older runtimes may go on delivering after aclmdlFinalizeDump. Waits until they pause.
void AwaitLateChunks();

}  // namespace tensortap::ascend

#endif  // TENSORTAP_HOOKS_ASCEND_CHUNK_ROUTER_H_
