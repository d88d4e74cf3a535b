// Reads msprobe's config.json. docs/reference/config.md is the reference.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"

namespace tensortap {

inline constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

struct CheckedConfig {
  v1::Config config;
  std::vector<std::string> warnings;  // Each warning is one printable line.
};

// Reads the file at `path`, or uses the defaults if there is no path. `overrides` is empty, or a
// JSON object whose members replace top-level keys. A relative dump_path starts at the working
// directory.
// InvalidArgument: each line of the message names the file, the key, the value and the remedy.
absl::StatusOr<CheckedConfig> ReadConfig(const std::optional<std::string>& path,
                                         std::string_view overrides = "");

// Works like ReadConfig on the bytes of a file. Messages refer to the file as `name`.
absl::StatusOr<CheckedConfig> ParseConfig(std::string_view bytes, std::string_view name,
                                          std::string_view overrides = "");

// Reads TrainerMon's config file. The dump path comes from `overrides`.
absl::StatusOr<CheckedConfig> ReadMonitorConfig(const std::string& path,
                                                std::string_view overrides = "");

// Reads the object "acc_check" or "run_ut" of a config.json. Only the field `accuracy` of the
// result is set.
absl::StatusOr<CheckedConfig> ReadAccuracyConfig(const std::string& path);

// Applies `change` to `config`, and checks the result as if it had been read from a file.
absl::StatusOr<CheckedConfig> ChangeConfig(const v1::Config& config,
                                           const v1::ConfigChange& change);

}  // namespace tensortap
