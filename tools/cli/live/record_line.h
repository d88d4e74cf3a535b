// One record on one line, for `tensortap tail`.
#ifndef TENSORTAP_TOOLS_CLI_LIVE_RECORD_LINE_H_
#define TENSORTAP_TOOLS_CLI_LIVE_RECORD_LINE_H_

#include <string>

#include "proto/rpc/daemon.pb.h"

namespace tensortap {

// With the statistics of its first result, or else of its first tensor.
std::string RecordAsText(const v1::TailEvent::Record& record);

// With the record whole, as in dump.json.
std::string RecordAsJson(const v1::TailEvent::Record& record);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_LIVE_RECORD_LINE_H_
