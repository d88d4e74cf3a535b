// Reads a dump, together with whichever of its module tree, stacks and manifest exist.
#ifndef TENSORTAP_TOOLS_ANALYSIS_DUMPS_DUMP_READER_H_
#define TENSORTAP_TOOLS_ANALYSIS_DUMPS_DUMP_READER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "common/formats/dump/reader/dump.h"
#include "common/formats/dump/reader/json_members.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

// InvalidArgument: the message names the file and the cause.
absl::StatusOr<std::unique_ptr<Dump>> ReadDump(const Source& source, const OnBytes& on_bytes = {});

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_DUMPS_DUMP_READER_H_
