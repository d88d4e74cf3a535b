#include "common/formats/journal/journal_index.h"

#include <algorithm>
#include <cstddef>

namespace tensortap {

void JournalIndex::Observe(const Piece& piece, std::uint64_t offset) {
  switch (piece.kind) {
    case PieceKind::kHeader:
      header = offset;
      break;
    case PieceKind::kManifest:
      manifest = offset;
      break;
    case PieceKind::kRecord:
      if (!IsInOwnFile(piece.key)) record_bytes += piece.text.size();
      break;
    case PieceKind::kRevision:
      if (!IsInOwnFile(piece.key) && !revisions.contains(piece.key))
        record_bytes += piece.text.size();
      revisions[piece.key] = offset;
      break;
    case PieceKind::kOpenCall:
      open_calls[piece.key] = offset;
      break;
    case PieceKind::kCallClosed:
      open_calls.erase(piece.key);
      break;
    case PieceKind::kGradientSlots:
      // Each slot has a line, which bounds what a damaged count can allocate.
      gradients[piece.key].assign(std::min<std::size_t>(piece.number, piece.text.size()), 0);
      break;
    case PieceKind::kGradient:
      record_bytes += piece.text.size();
      if (const auto slots = gradients.find(piece.key);
          slots != gradients.end() && piece.number < slots->second.size()) {
        slots->second[piece.number] = offset;
      }
      break;
    case PieceKind::kStack:
      stacks[piece.number] = offset;
      [[fallthrough]];
    case PieceKind::kStackMember:
      stack_bytes += piece.text.size();
      break;
    case PieceKind::kParent:
      parent_bytes += piece.text.size();
      break;
    default:
      break;
  }
}

}  // namespace tensortap
