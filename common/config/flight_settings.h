// Reads the keys that only the task flight has.
#ifndef TENSORTAP_COMMON_CONFIG_FLIGHT_SETTINGS_H_
#define TENSORTAP_COMMON_CONFIG_FLIGHT_SETTINGS_H_

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// The result has its defaults filled in.
v1::Config::Flight ReadFlightSettings(const Settings& settings, ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_FLIGHT_SETTINGS_H_
