// Opens a session for a process that has no Python package to lend it one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "client/tensortap.h"

namespace tensortap::ascend {

struct OwnSession {
  // `config` is a path or JSON text. If it is null, the preload shim's variables apply. A config
  // whose level is not L2 is refused, and `has_other_level` is then set.
  static OwnSession Open(const char* config, const char* framework);

  tt_open_result result = TT_OPEN_REFUSED;
  std::string message;
  bool has_other_level = false;
  tt_session* session = nullptr;
  std::int64_t first_step = 0;
  bool is_idle = false;
};

// These return whether the environment variables give a config, and whether that config may select
// overflow_check at level L2.
bool VariablesGiveConfig();
bool VariablesMayCheckOverflow();

// Sets the rank from Ascend's RANK_ID. Without that variable or a launcher, `device` is the rank.
void SetAscendRank(tt_session* session, std::optional<std::uint32_t> device);

}  // namespace tensortap::ascend
