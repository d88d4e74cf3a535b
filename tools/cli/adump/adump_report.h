// Formats what `tensortap adump show` prints about one file.
#ifndef TENSORTAP_TOOLS_CLI_ADUMP_ADUMP_REPORT_H_
#define TENSORTAP_TOOLS_CLI_ADUMP_ADUMP_REPORT_H_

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

#endif  // TENSORTAP_TOOLS_CLI_ADUMP_ADUMP_REPORT_H_
