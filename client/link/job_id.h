#pragma once

#include <sys/types.h>

#include <string>

#include "proto/rpc/status.pb.h"

namespace tensortap {

// Returns the value of an environment variable, or "" if it is unset.
std::string EnvironmentValue(const char* name);

// Returns a name that the ranks of one launch share, also after an elastic restart. The name is
// empty if no launcher gives one.
std::string FindJobId();

// Returns a fallback for FindJobId. The ranks of one launch share it, but a later launch may have
// it too.
std::string FindGroup(pid_t trainer);

// The ages in the result count back from the moment of the call.
v1::Launch DescribeLaunch(pid_t trainer);

}  // namespace tensortap
