// Reads the monitor's own config file. docs/guides/monitor.md lists the keys.
#pragma once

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
