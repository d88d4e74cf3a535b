// Formats a daemon's status in Prometheus's text format. docs/reference/daemon.md lists the
// metrics.
#ifndef TENSORTAP_DAEMON_WEB_METRICS_H_
#define TENSORTAP_DAEMON_WEB_METRICS_H_

#include <string>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// The norms come from the last step of each process's history.
std::string FormatMetrics(const v1::StatusReply& status);

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_WEB_METRICS_H_
