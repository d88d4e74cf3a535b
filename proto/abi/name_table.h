// Holds the names that a trainer has defined in its ring, and builds the full names of calls.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/abi/records.h"

namespace tensortap {

constexpr bool IsCallName(NameKind kind) {
  return kind == NameKind::kApi || kind == NameKind::kModule || kind == NameKind::kExtra;
}

// Appends what follows a name in a call's full name, such as ".3.forward".
inline void AppendCallSuffix(NameKind kind, std::uint32_t index, Direction direction,
                             std::string& out) {
  if (!IsCallName(kind)) return;
  const std::string_view way = direction == Direction::kForward ? ".forward" : ".backward";
  char number[12] = {'.'};
  char* const end = std::to_chars(number + 1, number + sizeof number, index).ptr;
  if (kind == NameKind::kModule) out += way;
  out.append(number, end);
  if (kind != NameKind::kModule) out += way;
}

class NameTable {
 public:
  // Returns the new name's id.
  std::uint32_t Add(NameKind kind, std::string_view text) {
    names_.push_back({.kind = kind, .text = std::string(text)});
    return size();
  }

  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(names_.size()); }
  [[nodiscard]] bool Has(std::uint32_t id) const { return id >= 1 && id <= size(); }
  [[nodiscard]] NameKind kind(std::uint32_t id) const { return names_[id - 1].kind; }
  [[nodiscard]] const std::string& text(std::uint32_t id) const { return names_[id - 1].text; }

  void AppendCallName(CallId call, Direction direction, std::string& out) const {
    out += text(call.name);
    AppendCallSuffix(kind(call.name), call.index, direction, out);
  }

 private:
  struct Name {
    NameKind kind;
    std::string text;
  };
  std::vector<Name> names_;
};

}  // namespace tensortap
