// How the links below `tensortap run` tell it what came of their trainers: each appends its last
// status to one file, and holds a shared lock on that file for as long as it may yet do so.
#ifndef TENSORTAP_COMMON_FORMATS_REPORTS_RUN_REPORT_H_
#define TENSORTAP_COMMON_FORMATS_REPORTS_RUN_REPORT_H_

#include <chrono>
#include <vector>

#include "common/libc/unique_fd.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

inline constexpr char kReportVariable[] = "TENSORTAP_RUN_REPORT";

// Invalid if there is no such run on this machine.
UniqueFd JoinRunReport();
void AppendToRunReport(int report, const v1::ProcessStatus& status);

// Waits up to `patience` for the links to finish.
std::vector<v1::ProcessStatus> ReadRunReport(int report, std::chrono::milliseconds patience);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FORMATS_REPORTS_RUN_REPORT_H_
