// Defines the flags that set the keys of a config.json, which `run`, `dump` and `set` share.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "tools/cli/ui/command.h"

namespace tensortap {

// Splits the values at commas. The single word "all" gives an empty list, which removes a filter.
v1::ConfigChange::Words ToWords(const std::vector<std::string>& values);

class ConfigFlags {
 public:
  // Returns the command's `own` arguments, followed by these flags.
  std::vector<Argument> AppendTo(std::vector<Argument> own, bool with_step);

  // Reads --config, and prints its warnings. The values of the other flags are not checked.
  [[nodiscard]] absl::StatusOr<v1::ConfigChange> ToChange() const;

  // Returns the config's top-level keys that the flags set, apart from dump_path. A flag for a key
  // in the task's object counts for that whole object, which is named `task`.
  [[nodiscard]] std::vector<std::string_view> TopLevelKeys(std::string_view task) const;

  [[nodiscard]] const std::optional<std::string>& file() const { return config_; }
  [[nodiscard]] bool has_out() const { return out_.has_value(); }
  [[nodiscard]] bool has_any() const { return *this != ConfigFlags(); }

  bool operator==(const ConfigFlags&) const = default;

 private:
  using Word = std::optional<std::string>;
  using Words = std::optional<std::vector<std::string>>;

  Word config_, task_, level_, out_, summary_mode_, file_format_, overflow_nums_, window_;
  bool tokens_ = false;
  Word token_axis_;
  Words step_, rank_, scope_, list_, tensor_list_, data_mode_;
};

}  // namespace tensortap
