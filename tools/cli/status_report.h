// What `tensortap status` prints.
#ifndef TENSORTAP_TOOLS_CLI_STATUS_REPORT_H_
#define TENSORTAP_TOOLS_CLI_STATUS_REPORT_H_

#include <string>
#include <string_view>

#include "proto/rpc/daemon.pb.h"

namespace tensortap {

std::string StatusAsTable(const v1::StatusReply& reply, std::string_view socket);
std::string StatusAsJson(const v1::StatusReply& reply, std::string_view socket);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_STATUS_REPORT_H_
