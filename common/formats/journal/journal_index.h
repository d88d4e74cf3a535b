// Where to find the pieces that stitching needs out of order. Ordinary records aren't indexed, so
// it doesn't grow with the length of a step. It is a function of the pieces alone.
#ifndef TENSORTAP_COMMON_FORMATS_JOURNAL_JOURNAL_INDEX_H_
#define TENSORTAP_COMMON_FORMATS_JOURNAL_JOURNAL_INDEX_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/formats/journal/piece.h"

namespace tensortap {

// Values are offsets in the journal. No piece lies at 0.
struct JournalIndex {
  void Observe(const Piece& piece, std::uint64_t offset);

  std::optional<std::uint64_t> header;
  std::optional<std::uint64_t> manifest;                         // The latest.
  absl::flat_hash_map<std::uint64_t, std::uint64_t> revisions;   // The latest, by key.
  absl::flat_hash_map<std::uint64_t, std::uint64_t> open_calls;  // By key.
  // By key and slot; 0 for a slot without a gradient.
  absl::flat_hash_map<std::uint64_t, std::vector<std::uint64_t>> gradients;
  absl::flat_hash_map<std::uint32_t, std::uint64_t> stacks;

  // About the sizes of dump.json, stack.json and construct.json.
  std::uint64_t record_bytes = 0;
  std::uint64_t stack_bytes = 0;
  std::uint64_t parent_bytes = 0;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_JOURNAL_JOURNAL_INDEX_H_
