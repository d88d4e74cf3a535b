// The objects of a config.json that set up training checks. Their pages in docs/ list the keys.
#ifndef TENSORTAP_COMMON_CONFIG_CHECK_SETTINGS_H_
#define TENSORTAP_COMMON_CONFIG_CHECK_SETTINGS_H_

#include <string>

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// These take the task's object.
void ReadGradientProbe(const Settings& settings, v1::Config& config, ConfigFindings& findings);
void ReadPerturbation(const Settings& settings, v1::Config& config, ConfigFindings& findings);
// The trainer's side of the accuracy check's online mode, under the task tensor.
void ReadOnlineSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings);

// The object "run_ut", as JSON.
std::string ReadAccuracySettings(const Setting& object, ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_CHECK_SETTINGS_H_
