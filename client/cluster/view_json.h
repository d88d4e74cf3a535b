// Formats a view as `tensortap status --json` prints it and the live page reads it.
// docs/guides/live.md has the keys.
#pragma once

#include <string>

#include "client/cluster/cluster_view.h"

namespace tensortap {

// The result is ASCII. An `indent` of -1 gives one line.
std::string ViewAsJson(const ClusterView& view, int indent);

}  // namespace tensortap
