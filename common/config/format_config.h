#ifndef TENSORTAP_COMMON_CONFIG_FORMAT_CONFIG_H_
#define TENSORTAP_COMMON_CONFIG_FORMAT_CONFIG_H_

#include <string>
#include <string_view>

#include "proto/config.pb.h"

namespace tensortap {

// As a config spells them.
std::string_view TaskName(v1::Config::Task task);
std::string_view LevelName(v1::Config::Level level);

// A clean config.json, with every default written out, that reads back as `config`. What `change`
// has is written in place of that, unchecked.
std::string FormatConfig(const v1::Config& config, const v1::ConfigChange& change = {});

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_CONFIG_FORMAT_CONFIG_H_
