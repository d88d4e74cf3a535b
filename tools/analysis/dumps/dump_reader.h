// Reads whichever files of one rank's step exist.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// Chooses the records to read.
enum class Files : std::uint8_t { kAll, kState };

// InvalidArgument: the message names the file and the cause.
absl::StatusOr<std::unique_ptr<Dump>> ReadDump(const Source& source, const OnBytes& on_bytes = {},
                                               Files files = Files::kAll);

}  // namespace tensortap::analysis
