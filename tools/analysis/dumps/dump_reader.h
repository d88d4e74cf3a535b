// Reads whichever files of one rank's step exist.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// Chooses the records to read. Only kAll gives edges.
enum class Files : std::uint8_t {
  kAll,
  kMsprobes,  // These are dump.json, stack.json and construct.json.
  kOwn,       // These are calls.json and state.json.
};

// InvalidArgument: the message names the file and the cause.
absl::StatusOr<std::unique_ptr<Dump>> ReadDump(const Source& source, const OnBytes& on_bytes = {},
                                               Files files = Files::kAll);

// Returns whether the dump describes any DTensor.
bool HasShards(const Source& source);

// Returns a dump with the first rank's calls. Each DTensor is described as a whole. A plain tensor
// keeps its statistics only if it is the same on every rank. Two ranks are in memory at a time.
absl::StatusOr<std::unique_ptr<Dump>> MergeRanks(const std::vector<Source>& ranks,
                                                 const OnBytes& on_bytes, Files files);

}  // namespace tensortap::analysis
