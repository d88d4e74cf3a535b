// Reads the settings that the trainer applies by itself, such as `slice`.
#pragma once

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// `top` has the top-level keys, and `task` those of the task's object. The config's level must be
// set.
void ReadHostSettings(const Settings& top, const Settings& task, v1::Config& config,
                      ConfigFindings& findings);

}  // namespace tensortap
