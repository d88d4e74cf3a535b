// Formats a record as one line, for `tensortap tail`.
#ifndef TENSORTAP_TOOLS_CLI_LIVE_RECORD_LINE_H_
#define TENSORTAP_TOOLS_CLI_LIVE_RECORD_LINE_H_

#include <string>

#include "proto/rpc/daemon.pb.h"

namespace tensortap {

// The line has the statistics of the record's first output, or else of its first tensor.
std::string RecordAsText(const v1::TailEvent::Record& record);

// The line has the whole record, as dump.json has it.
std::string RecordAsJson(const v1::TailEvent::Record& record);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_LIVE_RECORD_LINE_H_
