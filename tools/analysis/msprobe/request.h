// Reads msprobe's compare.json.
#ifndef TENSORTAP_TOOLS_ANALYSIS_MSPROBE_REQUEST_H_
#define TENSORTAP_TOOLS_ANALYSIS_MSPROBE_REQUEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

struct Request {
  // InvalidArgument: the message names the file and the key.
  static absl::StatusOr<Request> Read(const std::string& path);

  Run tested;
  Run trusted;
  bool names_stack = false;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_MSPROBE_REQUEST_H_
