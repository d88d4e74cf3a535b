// The flags that stand for the keys of a config.json.
#ifndef TENSORTAP_TOOLS_CLI_CONFIG_CONFIG_FLAGS_H_
#define TENSORTAP_TOOLS_CLI_CONFIG_CONFIG_FLAGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "tools/cli/ui/command.h"

namespace tensortap {

// Splits at commas. "all" alone gives none, which lifts a filter.
v1::ConfigChange::Words ToWords(const std::vector<std::string>& values);

class ConfigFlags {
 public:
  // `own`, followed by these.
  std::vector<Argument> AppendTo(std::vector<Argument> own, bool with_step);

  // Reads --config, and prints its warnings. The values of the other flags are not checked.
  [[nodiscard]] absl::StatusOr<v1::ConfigChange> ToChange() const;

  [[nodiscard]] bool has_out() const { return out_.has_value(); }

 private:
  using Word = std::optional<std::string>;
  using Words = std::optional<std::vector<std::string>>;

  Word config_, task_, level_, out_, summary_mode_, file_format_, overflow_nums_, window_;
  Words step_, rank_, scope_, list_, tensor_list_, data_mode_;
};

}  // namespace tensortap

#endif  // TENSORTAP_TOOLS_CLI_CONFIG_CONFIG_FLAGS_H_
