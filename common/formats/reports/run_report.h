// The file through which `tensortap run` learns how its trainers ended. Each trainer's link appends
// its last status to the file, and holds a shared lock on the file until it has done so.
#pragma once

#include <chrono>
#include <vector>

#include "common/libc/unique_fd.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

inline constexpr char kReportVariable[] = "TENSORTAP_RUN_REPORT";

// Opens and locks the report. The result is invalid unless this process runs under `tensortap run`
// on the same machine.
UniqueFd JoinRunReport();
void AppendToRunReport(int report, const v1::ProcessStatus& status);

// Waits up to `patience` for the links to finish.
std::vector<v1::ProcessStatus> ReadRunReport(int report, std::chrono::milliseconds patience);

}  // namespace tensortap
