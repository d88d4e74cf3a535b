// Reads the keys that only the task flight has.
#pragma once

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// The result has its defaults filled in.
v1::Config::Flight ReadFlightSettings(const Settings& settings, ConfigFindings& findings);

}  // namespace tensortap
