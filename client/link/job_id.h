#ifndef TENSORTAP_CLIENT_LINK_JOB_ID_H_
#define TENSORTAP_CLIENT_LINK_JOB_ID_H_

#include <sys/types.h>

#include <string>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// The value of an environment variable, or "" if it is unset.
std::string EnvironmentValue(const char* name);

// A name that the ranks of one launch share, also after an elastic restart. Empty if no launcher
// gives one.
std::string FindJobId();

// For when none does: a name that those ranks share, though a later launch may have it too.
std::string FindGroup(pid_t trainer);

// Its ages count back from the moment of the call.
v1::Launch DescribeLaunch(pid_t trainer);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_JOB_ID_H_
