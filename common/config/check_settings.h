// Reads the objects of a config.json that set up the training checks and the accuracy check.
#pragma once

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// In these three, `settings` holds the keys of the task's object.
v1::ProbeSettings ReadProbeSettings(const Settings& settings, ConfigFindings& findings);
v1::PerturbationSettings ReadPerturbationSettings(const Settings& settings,
                                                  ConfigFindings& findings);
// Reads the keys with which the task tensor streams its calls to an online accuracy checker.
void ReadOnlineSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings);

// Reads the object "run_ut".
v1::AccuracySettings ReadAccuracySettings(const Setting& object, ConfigFindings& findings);

}  // namespace tensortap
