// The monitor's own config file. docs/monitor.md lists the keys.
#ifndef TENSORTAP_PROTO_CONFIG_MONITOR_SETTINGS_H_
#define TENSORTAP_PROTO_CONFIG_MONITOR_SETTINGS_H_

#include <string>

#include "proto/config/findings.h"
#include "proto/config/json_document.h"

namespace tensortap {

// Whether the object has a key that says what the monitor watches.
bool IsMeantForMonitor(const JsonValue& document);

// Returns JSON in which every key is present.
std::string ReadMonitorSettings(const JsonValue& document, const std::string& origin,
                                ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_CONFIG_MONITOR_SETTINGS_H_
