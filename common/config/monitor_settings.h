// The monitor's own config file. docs/guides/monitor.md lists the keys.
#ifndef TENSORTAP_COMMON_CONFIG_MONITOR_SETTINGS_H_
#define TENSORTAP_COMMON_CONFIG_MONITOR_SETTINGS_H_

#include <string>

#include "common/config/findings.h"
#include "common/formats/json/json_document.h"

namespace tensortap {

// Whether the object has a key that says what the monitor watches.
bool IsMeantForMonitor(const JsonValue& document);

// Returns JSON in which every key is present.
std::string ReadMonitorSettings(const JsonValue& document, const std::string& origin,
                                ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_MONITOR_SETTINGS_H_
