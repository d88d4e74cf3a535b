// The objects of a config.json that set up training checks. Their pages in docs/ list the keys.
#ifndef TENSORTAP_PROTO_CONFIG_CHECK_SETTINGS_H_
#define TENSORTAP_PROTO_CONFIG_CHECK_SETTINGS_H_

#include <string>

#include "proto/config.pb.h"
#include "proto/config/findings.h"
#include "proto/config/keys.h"

namespace tensortap {

// These take the task's object.
void ReadGradientProbe(const Settings& settings, v1::Config& config, ConfigFindings& findings);
void ReadPerturbation(const Settings& settings, v1::Config& config, ConfigFindings& findings);
// The trainer's side of the accuracy check's online mode, under the task tensor.
void ReadOnlineSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings);

// The object "run_ut", as JSON.
std::string ReadAccuracySettings(const Setting& object, ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_CONFIG_CHECK_SETTINGS_H_
