// Declares the groups of checks that `tensortap doctor` runs.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "tools/cli/doctor/finding.h"

namespace tensortap {

// Reports the checks "daemon" and "shared-memory". `package` is the folder with bin/ and lib/.
void CheckDaemon(const std::filesystem::path& package, const FindingSink& report);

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
