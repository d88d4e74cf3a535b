// Holds the names that calls are recorded under, each with its counter.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>

#include "client/tensortap.h"

namespace tensortap {

struct CallName {
  std::uint32_t id = 0;  // This is 0 until a call is recorded, because most names are never used.
  tt_name_kind kind = TT_NAME_API;
  std::string text;
  std::uint64_t step_serial = 0;
  std::uint32_t count = 0;

  std::uint32_t NextIndex(std::uint64_t current_step_serial) {
    if (std::exchange(step_serial, current_step_serial) != current_step_serial) count = 0;
    return count++;
  }

  std::uint32_t IdIn(tt_session* session) {
    if (id == 0) id = tt_define_name(session, kind, text.c_str());
    return id;
  }
};

class CallNames {
 public:
  // The result stays valid as long as this table.
  CallName& Find(tt_name_kind kind, const std::string& text) {
    return by_kind_[kind].try_emplace(text, CallName{.kind = kind, .text = text}).first->second;
  }

 private:
  std::array<std::unordered_map<std::string, CallName>, TT_NAME_EXTRA + 1> by_kind_;
};

}  // namespace tensortap
