#ifndef TENSORTAP_CLIENT_LINK_JOB_ID_H_
#define TENSORTAP_CLIENT_LINK_JOB_ID_H_

#include <functional>
#include <string>

namespace tensortap {

// The value of an environment variable, or "" if it is unset.
using Environment = std::function<std::string(const char* name)>;

std::string ProcessEnvironment(const char* name);

// A name that the ranks of one launch share. Empty if no launcher gives one.
std::string FindJobId(const Environment& environment);

}  // namespace tensortap

#endif  // TENSORTAP_CLIENT_LINK_JOB_ID_H_
