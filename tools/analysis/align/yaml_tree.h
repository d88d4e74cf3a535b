// Reads YAML into a tree whose merge keys are applied, and whose size is bounded however its
// aliases multiply.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace tensortap::analysis {

// These limits apply to the document as if each alias were written out.
inline constexpr std::size_t kMaxYamlValues = 1'000'000;
inline constexpr std::size_t kMaxYamlTextBytes = std::size_t{64} << 20;

struct YamlNode {
  enum class Kind : unsigned char { kNull, kScalar, kList, kMap };
  using Shared = std::shared_ptr<const YamlNode>;

  // Returns the value of a map's key, or null if the key is absent.
  [[nodiscard]] const YamlNode* Find(std::string_view key) const;

  Kind kind = Kind::kNull;
  int line = 0;  // Lines count from 1.
  std::string text = {};
  std::vector<Shared> items = {};
  std::vector<std::pair<std::string, Shared>> members = {};
};

// Returns each document. InvalidArgument: the message names the line, and has no full stop.
absl::StatusOr<std::vector<YamlNode::Shared>> ParseYaml(const std::string& text);

}  // namespace tensortap::analysis
