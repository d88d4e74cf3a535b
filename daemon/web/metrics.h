// Formats a daemon's status in Prometheus's text format. docs/reference/daemon.md lists the
// metrics.
#pragma once

#include <string>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// The norms come from the last step of each process's history.
std::string FormatMetrics(const v1::StatusReply& status);

}  // namespace tensortap
