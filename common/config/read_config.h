// Reads msprobe's config.json. docs/reference/config.md is the reference.
#ifndef TENSORTAP_COMMON_CONFIG_READ_CONFIG_H_
#define TENSORTAP_COMMON_CONFIG_READ_CONFIG_H_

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
  std::vector<std::string> warnings;  // One printable line each.
};

// `overrides` is empty, or a JSON object whose members replace top-level keys. Without a path the
// defaults apply. A relative dump_path starts at the working directory.
// InvalidArgument: each line of the message names the file, the key, the value and the remedy.
absl::StatusOr<CheckedConfig> ReadConfig(const std::optional<std::string>& path,
                                         std::string_view overrides = "");

// The same, given the bytes of a file that messages call `name`.
absl::StatusOr<CheckedConfig> ParseConfig(std::string_view bytes, std::string_view name,
                                          std::string_view overrides = "");

// For TrainerMon's file. The overrides give the dump path.
absl::StatusOr<CheckedConfig> ReadMonitorConfig(const std::string& path,
                                                std::string_view overrides = "");

// Reads the object "run_ut" of a config.json. Only the field `accuracy` of the result is set.
absl::StatusOr<CheckedConfig> ReadAccuracyConfig(const std::string& path);

// Checks the changed config as a whole, as if it were a file.
absl::StatusOr<CheckedConfig> ChangeConfig(const v1::Config& config,
                                           const v1::ConfigChange& change);

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_READ_CONFIG_H_
