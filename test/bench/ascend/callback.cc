// The Ascend dump callback beside memcpy, while the ring has room.
//
// Both copy the same chunk into a circular buffer of the ring's size. No daemon takes part: the
// ring is emptied between bursts, off the clock. Times are the thread's CPU time, best of several
// rounds.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/handles.h"
#include "hooks/ascend/chunk_router.h"
#include "proto/abi/gate_board.h"

namespace tensortap::ascend {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = kKiB * kKiB;
constexpr int kRounds = 16;
constexpr std::size_t kBytesPerRound = 128 * kMiB;

double ThreadSeconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + (static_cast<double>(now.tv_nsec) / 1e9);
}

std::vector<char> MakeChunk(std::size_t size) {
  std::vector<char> bytes(sizeof(AclChunk) + size, 'x');
  AclChunk header{.file_name = {},
                  .size = static_cast<std::uint32_t>(size),
                  .is_last = 1,
                  .offset = -1,
                  .flag = 0};
  const std::string name = "/tmp" + std::string(kOwnFolderMark) +
                           "Ab3xYz/20260102030405/0/aclnnAdd_17_L0.Add.65535.2.1767323045123456";
  name.copy(header.file_name, name.size());
  std::memcpy(bytes.data(), &header, AclChunk::kDataOffset);
  return bytes;
}

// Returns whether every chunk reached the ring.
bool Measure(std::size_t chunk_bytes, std::size_t ring_bytes) {
  auto ring = RingWriter::Create(ring_bytes, std::chrono::milliseconds(1));
  RingHeader& header = ring->header();
  const auto gate = std::make_unique<Gate>();
  gate->level = Level::kKernels;
  PublishFirstGate(header, *gate);
  tt_session session;
  session.state.emplace(std::move(ring), session.link);
  tt_start(&session);
  const SessionCalls calls{.session = &session};
  Routes().own = &calls;

  const std::vector<char> bytes = MakeChunk(chunk_bytes);
  const auto* const chunk = reinterpret_cast<const AclChunk*>(bytes.data());
  std::vector<char> buffer(ring_bytes + chunk_bytes);
  std::size_t place = 0;
  // memcpy's speed depends much on alignment, so its target moves as the ring's does.
  const std::uint64_t empty = header.write_cursor;
  OnChunk(chunk, static_cast<std::int32_t>(bytes.size()));
  const std::size_t stride = header.write_cursor - empty;
  const std::size_t per_burst = ring_bytes / 2 / chunk_bytes;
  const std::size_t bursts = std::max<std::size_t>(kBytesPerRound / (ring_bytes / 2), 2);
  const auto time = [&](auto copy) {
    double seconds = 0;
    for (std::size_t burst = 0; burst < bursts; ++burst) {
      header.read_cursor = header.write_cursor.load();
      const double began = ThreadSeconds();
      for (std::size_t count = 0; count < per_burst; ++count) copy();
      seconds += ThreadSeconds() - began;
    }
    return seconds;
  };

  double callback = 1e9;
  double plain = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    callback =
        std::min(callback, time([&] { OnChunk(chunk, static_cast<std::int32_t>(bytes.size())); }));
    plain = std::min(plain, time([&] {
                       std::memcpy(buffer.data() + place, chunk->data(), chunk->size);
                       asm volatile("" : : "r"(buffer.data()) : "memory");
                       place = (place + stride) & (ring_bytes - 1);
                     }));
  }
  Routes().own = nullptr;

  const auto chunks = static_cast<double>(bursts * per_burst);
  const double gigabytes = chunks * static_cast<double>(chunk_bytes) / 1e9;
  std::printf("%9zu %9zu %14.2f %14.1f %12.1f %9.0f%%\n", chunk_bytes / kKiB, ring_bytes / kMiB,
              callback / chunks * 1e6, gigabytes / callback, gigabytes / plain,
              100 * plain / callback);
  return header.dropped_records == 0 && header.write_cursor >= kRounds * kBytesPerRound;
}

}  // namespace
}  // namespace tensortap::ascend

int main() {
  using tensortap::ascend::kKiB;
  using tensortap::ascend::kMiB;
  using tensortap::ascend::Measure;
  std::printf("chunk KiB  ring MiB  callback us  callback GB/s  memcpy GB/s  of memcpy\n");
  bool all_arrived = true;
  for (const std::size_t size : {kKiB, 4 * kKiB, 8 * kKiB, 16 * kKiB, 64 * kKiB, kMiB, 4 * kMiB}) {
    all_arrived &= Measure(size, tensortap::kDefaultRingCapacity);
  }
  // The runtime's largest chunk has room only in a larger ring than the default.
  all_arrived &= Measure(128 * kMiB, 256 * kMiB);
  if (!all_arrived) std::printf("Chunks were dropped, so these figures mean nothing.\n");
  return all_arrived ? EXIT_SUCCESS : EXIT_FAILURE;
}
