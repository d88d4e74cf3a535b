// Locates the pieces that stitching needs out of order. Ordinary records aren't indexed, so the
// index doesn't grow with the length of a step. It can be rebuilt from the pieces alone.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/formats/journal/piece.h"

namespace tensortap {

// The values are offsets in the journal. No piece lies at offset 0.
struct JournalIndex {
  void Observe(const Piece& piece, std::uint64_t offset);

  std::optional<std::uint64_t> header;
  std::optional<std::uint64_t> manifest;  // This is the latest kManifest.
  // This has each key's latest kRevision.
  absl::flat_hash_map<std::uint64_t, std::uint64_t> revisions;
  // This has each open key's kOpenCall.
  absl::flat_hash_map<std::uint64_t, std::uint64_t> open_calls;
  // Each key has an offset for each of its slots. The offset is 0 for a slot without a gradient.
  absl::flat_hash_map<std::uint64_t, std::vector<std::uint64_t>> gradients;
  absl::flat_hash_map<std::uint32_t, std::uint64_t> stacks;

  // These estimate the sizes of dump.json, stack.json and construct.json.
  std::uint64_t record_bytes = 0;
  std::uint64_t stack_bytes = 0;
  std::uint64_t parent_bytes = 0;
};

}  // namespace tensortap
