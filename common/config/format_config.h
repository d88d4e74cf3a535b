// Writes a Config back out as JSON.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/config/tasks.h"
#include "proto/config.pb.h"

namespace tensortap {

// Returns a config.json, with every default written out, that reads back as `config`. Each value in
// `change` is written in place of the config's own value, without being checked.
std::string FormatConfig(const v1::Config& config, const v1::ConfigChange& change = {});

// Returns a JSON object with only those top-level keys of that config.json.
std::string FormatMembers(const v1::Config& config, std::span<const std::string_view> keys);

// Returns the settings of the config's check as a JSON object that has every key, even one with the
// default value. Returns an empty string if the config has no check.
std::string FormatCheckSettings(const v1::Config& config);

// Returns the config's HostSettings in the same form.
std::string FormatHostSettings(const v1::Config& config);

// These return the values of the keys `slice` and `risk_level`. The first is JSON.
std::string FormatSlices(const v1::HostSettings& host);
std::string_view RiskLevelName(v1::Config::RiskLevel level);

}  // namespace tensortap
