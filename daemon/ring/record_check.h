// Checks a record that carries values before anything acts on it. So a bad one changes nothing, and
// the code that formats the good ones needs no error paths.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "absl/status/statusor.h"
#include "daemon/ring/definition_table.h"
#include "proto/abi/records.h"

namespace tensortap {

// The tickets for device statistics that a record names.
struct TicketRange {
  std::uint64_t lowest = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t highest = 0;
};

// Checks any record that a StepSink can be given: calls, gradients, saved values, rows and notes.
// DataLoss: the record is malformed, or is of another kind.
absl::StatusOr<TicketRange> CheckRecord(RecordKind kind, std::string_view bytes,
                                        const DefinitionTable& definitions);

}  // namespace tensortap
