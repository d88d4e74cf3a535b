// Reads and writes the keys that only the task flight has.
#ifndef TENSORTAP_COMMON_CONFIG_FLIGHT_SETTINGS_H_
#define TENSORTAP_COMMON_CONFIG_FLIGHT_SETTINGS_H_

#include <string>
#include <vector>

#include "common/config/findings.h"
#include "common/config/keys.h"
#include "proto/config.pb.h"

namespace tensortap {

// The result has its defaults filled in.
v1::Config::Flight ReadFlightSettings(const Settings& settings, ConfigFindings& findings);

// Returns the members of a JSON object that ReadFlightSettings reads back as `flight`. A window in
// `change` replaces that of `flight`.
std::vector<std::string> FormatFlightSettings(const v1::Config::Flight& flight,
                                              const v1::ConfigChange& change);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_FLIGHT_SETTINGS_H_
