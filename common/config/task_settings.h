#pragma once

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// Reads the selected task's object into `config`, whose task and level are already set.
void ReadTaskSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings);

}  // namespace tensortap
