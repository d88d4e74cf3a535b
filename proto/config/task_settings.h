#ifndef TENSORTAP_PROTO_CONFIG_TASK_SETTINGS_H_
#define TENSORTAP_PROTO_CONFIG_TASK_SETTINGS_H_

#include "proto/config.pb.h"
#include "proto/config/findings.h"
#include "proto/config/keys.h"

namespace tensortap {

// Reads the selected task's object into `config`, whose task and level are already set.
void ReadTaskSettings(const Settings& settings, v1::Config& config, ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_CONFIG_TASK_SETTINGS_H_
