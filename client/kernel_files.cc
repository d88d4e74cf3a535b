#include "client/kernel_files.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

namespace tensortap {
namespace {

// Chunks are split so that the daemon can write one piece while the next is being copied in.
constexpr std::size_t kMaxPieceBytes = std::size_t{512} << 10;

}  // namespace

bool KernelFiles::Send(const KernelChunk& chunk, RingWriter& ring) {
  const auto found = open_.find(chunk.file_name);
  if (found != open_.end()) {
    const bool sent = Append(found->second, chunk, ring);
    if (chunk.is_last) open_.erase(found);
    return sent;
  }
  if (!chunk.is_last && open_.size() >= kMaxOpenKernelFiles) AbandonOldest(ring);
  File file = Begin(chunk.file_name, ring);
  const bool sent = Append(file, chunk, ring);
  if (!chunk.is_last) open_.emplace(chunk.file_name, file);
  return sent;
}

KernelFiles::File KernelFiles::Begin(std::string_view name, RingWriter& ring) {
  File file{.id = ++last_id_};
  file.has_ended =
      !ring.Write(RecordKind::kKernelFileBegin, BytesOf(KernelFileBeginRecord{.file = file.id}),
                  std::as_bytes(std::span(name)));
  return file;
}

bool KernelFiles::Append(File& file, const KernelChunk& chunk, RingWriter& ring) {
  if (chunk.offset >= 0 && std::cmp_not_equal(chunk.offset, file.size)) {
    End(file, KernelFileOutcome::kOutOfOrder, ring);
  }
  const KernelFileDataRecord record{.file = file.id};
  const std::size_t piece_bytes =
      std::min(kMaxPieceBytes, ring.max_fragment_body() - sizeof record);
  for (Bytes rest = chunk.bytes; !rest.empty() && !file.has_ended;) {
    const Bytes piece = rest.first(std::min(piece_bytes, rest.size()));
    if (!ring.Write(RecordKind::kKernelFileData, BytesOf(record), piece)) {
      End(file, KernelFileOutcome::kRestDropped, ring);
    }
    rest = rest.subspan(piece.size());
  }
  if (file.has_ended) return false;
  file.size += chunk.bytes.size();
  if (chunk.is_last) End(file, KernelFileOutcome::kWhole, ring);
  return true;
}

void KernelFiles::End(File& file, KernelFileOutcome outcome, RingWriter& ring) {
  if (std::exchange(file.has_ended, true)) return;
  ring.WriteEssential(
      RecordKind::kKernelFileEnd,
      BytesOf(KernelFileEndRecord{.file = file.id, .outcome = outcome, .reserved = 0}));
}

void KernelFiles::AbandonOldest(RingWriter& ring) {
  const auto oldest =
      std::ranges::min_element(open_, {}, [](const auto& entry) { return entry.second.id; });
  End(oldest->second, KernelFileOutcome::kAbandoned, ring);
  open_.erase(oldest);
}

}  // namespace tensortap
