#include "hooks/ascend/chunk_router.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "client/standard_error.h"
#include "common/libc/unique_fd.h"

namespace tensortap::ascend {
namespace {

constexpr std::chrono::milliseconds kQuietTime(20);
// The wait is bounded, because the host's own dump may never pause.
constexpr int kMaxQuietWaits = 500;

constinit ChunkRoutes routes;

// The host's dump_path, which ends where the folder named for the time begins, may contain "../".
// The kernel's name, which comes after that folder, must not.
bool LeavesDumpPath(std::string_view name) {
  constexpr std::size_t kTimeDigits = 14;
  const auto is_digit = [](char each, bool /*unused*/) { return each >= '0' && each <= '9'; };
  const auto time = std::ranges::search_n(name, kTimeDigits, true, is_digit);
  const std::size_t from = time.empty() ? 0 : time.begin() - name.begin();
  return name.find("../", from) != std::string_view::npos;
}

// Writes the chunk as the runtime does when it has no callback.
bool WriteToDisk(std::string_view name, const AclChunk& chunk) {
  char path[sizeof chunk.file_name + 1];
  path[name.copy(path, name.size())] = '\0';
  for (std::size_t at = name.find('/', 1); at != std::string_view::npos;
       at = name.find('/', at + 1)) {
    path[at] = '\0';
    mkdir(path, S_IRWXU);
    path[at] = '/';
  }
  const UniqueFd file(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  const bool appends = chunk.offset < 0;
  if (!file.valid() ||
      lseek(file.get(), appends ? 0 : chunk.offset, appends ? SEEK_END : SEEK_SET) < 0) {
    return false;
  }
  for (std::string_view rest(chunk.data(), chunk.size); !rest.empty();) {
    const ssize_t written = write(file.get(), rest.data(), rest.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) rest.remove_prefix(written);
  }
  return true;
}

std::int32_t PassToHost(std::string_view name, const AclChunk& chunk, std::int32_t length) {
  if (const ChunkCallback callback = routes.host_callback.load()) return callback(&chunk, length);
  if (LeavesDumpPath(name)) return 1;
  if (WriteToDisk(name, chunk)) return 0;
  static constinit std::atomic<bool> has_said{false};
  if (!has_said.exchange(true)) {
    dprintf(StandardErrorFd(),
            "tensortap: a file of the program's own dump can't be written: %m.\n");
  }
  return 1;
}

std::int32_t Route(const AclChunk* chunk, std::int32_t length) {
  if (chunk == nullptr || std::int64_t{length} - std::int64_t{AclChunk::kDataOffset} < 0 ||
      length - AclChunk::kDataOffset < chunk->size) {
    routes.saw_malformed = true;
    return 1;
  }
  const std::string_view name(chunk->file_name, strnlen(chunk->file_name, sizeof chunk->file_name));
  const bool is_own = name.find(kOwnFolderMark) != std::string_view::npos;
  if (const SessionCalls* calls = (is_own ? routes.own : routes.hosts).load()) {
    calls->send_kernel_chunk(calls->session, chunk->file_name, chunk->data(), chunk->size,
                             chunk->offset, chunk->is_last != 0);
  }
  return is_own ? 0 : PassToHost(name, *chunk, length);
}

void CountActivity() {
  routes.activity.store(routes.activity.load(std::memory_order_relaxed) + 1,
                        std::memory_order_release);
}

}  // namespace

ChunkRoutes& Routes() { return routes; }

std::int32_t OnChunk(const AclChunk* chunk, std::int32_t length) noexcept {
  CountActivity();
  const std::int32_t result = Route(chunk, length);
  CountActivity();
  return result;
}

void AwaitLateChunks() {
  for (int waits = 0; waits < kMaxQuietWaits; ++waits) {
    const std::uint64_t before = routes.activity.load();
    std::this_thread::sleep_for(kQuietTime);
    if (before % 2 == 0 && routes.activity.load() == before) return;
  }
}

}  // namespace tensortap::ascend
