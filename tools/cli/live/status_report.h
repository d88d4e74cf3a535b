// What `tensortap status` and `tensortap watch` print.
#ifndef TENSORTAP_TOOLS_CLI_LIVE_STATUS_REPORT_H_
#define TENSORTAP_TOOLS_CLI_LIVE_STATUS_REPORT_H_

#include <string>

#include "client/cluster/cluster_view.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

// Jobs that have ended get a line each.
std::string ViewAsText(const ClusterView& view);

// "NaN at step 3, Functional.linear.0.forward".
std::string DescribeSighting(const v1::Sighting& sighting);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_LIVE_STATUS_REPORT_H_
