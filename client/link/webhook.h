#pragma once

#include <string>

#include "absl/status/status.h"

namespace tensortap {

// Posts `json` to `url`. It takes at most about 10 s, and follows no redirect. An error names only
// the host, since the rest of a webhook's address is a secret.
absl::Status PostJson(const std::string& url, const std::string& json);

}  // namespace tensortap
