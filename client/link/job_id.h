#ifndef TENSORTAP_CLIENT_LINK_JOB_ID_H_
#define TENSORTAP_CLIENT_LINK_JOB_ID_H_

#include <string>

namespace tensortap {

// The value of an environment variable, or "" if it is unset.
std::string EnvironmentValue(const char* name);

// A name that the ranks of one launch share. Empty if no launcher gives one.
std::string FindJobId();

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_JOB_ID_H_
