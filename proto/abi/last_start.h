// Lets a trainer show its link that a selected step began, and whether a daemon has read that far.
//
// If the daemon is gone and the job runs on, the later steps leave no folder. The link then says so
// in a file under kStopNoteFolder in the dump path. If the link is gone too, the trainer starts
// another link just to write that file. Only the trainer and its link use this part of the shared
// memory.
#pragma once

#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "proto/abi/gate.h"
#include "proto/abi/ring_layout.h"

namespace tensortap {

// Each file in this folder is named "rank<R>.<pid>.txt", and holds a few sentences for the user.
inline constexpr char kStopNoteFolder[] = "recording_stopped";

// This flag makes tensortap-link write such a file and exit. The dump path, pid, rank and step
// follow the flag.
inline constexpr char kNoteStopFlag[] = "--note-stop";

struct LastStart {
  // The dump path of one gate. The link fills it in before it arms that gate.
  struct DumpPath {
    std::atomic<std::uint32_t> generation;
    char text[PATH_MAX];
  };

  // The trainer calls this when it starts a selected step, before it writes the Start record.
  void Begin(const RingHeader& ring, std::int64_t new_step, std::int32_t new_rank,
             std::uint32_t new_generation) {
    step.store(new_step);
    rank.store(new_rank);
    generation.store(new_generation);
    cursor.store(ring.write_cursor.load() + 1);
  }

  // The trainer calls this after a flush. If the daemon answered, it has read every earlier record.
  void NoteFlush(bool was_answered) {
    if (was_answered) cursor.store(0);
    is_unheard.store(!was_answered);
  }

  [[nodiscard]] bool IsUnread(const RingHeader& ring) const {
    return ring.read_cursor.load() < cursor.load();
  }

  void SetDumpPath(std::size_t slot, std::uint32_t of_generation, std::string_view path) {
    DumpPath& entry = dump_paths[slot];
    entry.text[path.copy(entry.text, sizeof entry.text - 1)] = '\0';
    entry.generation.store(of_generation);
  }

  // Returns the dump path of the last step that began, or an empty string if that is unknown.
  [[nodiscard]] std::string FindDumpPath() const {
    for (const DumpPath& entry : dump_paths) {
      if (entry.generation.load() != generation.load()) continue;
      return {entry.text, strnlen(entry.text, sizeof entry.text)};
    }
    return "";
  }

  // The Start record is unread while the ring's read cursor is below this value.
  std::atomic<std::uint64_t> cursor;
  std::atomic<std::int64_t> step;
  std::atomic<std::int32_t> rank;
  std::atomic<std::uint32_t> generation;
  std::atomic<bool> is_unheard;  // The trainer has gone on without waiting for a daemon.
  DumpPath dump_paths[kGateSlots];
};

inline constexpr std::size_t kLastStartOffset = std::size_t{4} << 10;
static_assert(sizeof(RingHeader) <= kLastStartOffset &&
              kLastStartOffset + sizeof(LastStart) <= kGateOffset);

inline LastStart& LastStartOf(RingHeader& header) {
  return *reinterpret_cast<LastStart*>(reinterpret_cast<char*>(&header) + kLastStartOffset);
}

}  // namespace tensortap
