// Locates the files that were installed with this program.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensortap {

// Returns the folder of the Python package, which holds bin/ and lib/.
std::filesystem::path PackageFolder();

// Returns the path of a library in the package's lib/.
absl::StatusOr<std::string> FindLibrary(std::string_view name);

// Returns the Python of the environment that the package is installed in, or else "python3".
std::string DefaultPython();

// Returns a path to the installed preload library that is safe to put in LD_PRELOAD.
absl::StatusOr<std::string> FindPreloadLibrary();

}  // namespace tensortap
