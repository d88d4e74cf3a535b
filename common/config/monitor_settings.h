// Reads the monitor's own config file. docs/guides/monitor.md lists the keys.
#ifndef TENSORTAP_COMMON_CONFIG_MONITOR_SETTINGS_H_
#define TENSORTAP_COMMON_CONFIG_MONITOR_SETTINGS_H_

#include <string>

#include "common/config/findings.h"
#include "common/formats/json/json_document.h"
#include "proto/config.pb.h"

namespace tensortap {

// Returns whether `document` has a key that says what the monitor watches.
bool IsMeantForMonitor(const JsonValue& document);

// `origin` is the name by which messages refer to the file.
v1::MonitorSettings ReadMonitorSettings(const JsonValue& document, const std::string& origin,
                                        ConfigFindings& findings);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_MONITOR_SETTINGS_H_
