// Formats what `tensortap adump show` prints about one file.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/formats/adump/source.h"
#include "tools/cli/adump/adump_files.h"

namespace tensortap {

struct AdumpReportOptions {
  bool json = false;
  bool headers_only = false;
  bool checksums = false;
};

// Returns lines for a terminal, or with `options.json` one JSON object without a newline.
absl::StatusOr<std::string> ReportOnAdumpFile(const AdumpFile& file, const adump::Source& source,
                                              const AdumpReportOptions& options);

}  // namespace tensortap
