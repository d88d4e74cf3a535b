// Runs the checks of tools/python/tensortap/_doctor, each group in a Python process of its own,
// since a framework or CANN may crash or hang as it loads.
#ifndef TENSORTAP_TOOLS_CLI_DOCTOR_PROBE_H_
#define TENSORTAP_TOOLS_CLI_DOCTOR_PROBE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "tools/cli/doctor/finding.h"

namespace tensortap {

struct ProbeSettings {
  std::filesystem::path package;
  std::string python;
  double timeout_seconds = 0;
  bool uses_devices = true;
};

// Reports what the probe finds, and a failure if it doesn't finish. Leaves no file behind, even
// when a signal ends this process meanwhile.
void RunProbe(std::string_view name, const ProbeSettings& settings, const FindingSink& report);

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_DOCTOR_PROBE_H_
