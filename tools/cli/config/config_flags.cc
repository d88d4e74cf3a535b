#include "tools/cli/config/config_flags.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/user_path.h"
#include "common/config/kernel_list.h"
#include "common/config/read_config.h"
#include "common/formats/json/json_document.h"

namespace tensortap {
namespace {

// Returns the JSON that replaces a config's dump path, or nothing if no path is given.
std::string OverrideOf(const std::string& dump_path) {
  return dump_path.empty() ? "" : absl::StrCat(R"({"dump_path":)", QuoteJson(dump_path), "}");
}

}  // namespace

v1::ConfigChange::Words ToWords(const std::vector<std::string>& values) {
  v1::ConfigChange::Words words;
  for (const std::string& value : values) {
    bool is_in_regex = false;  // A comma inside a regular expression does not separate words.
    for (const std::string_view part : absl::StrSplit(value, ',')) {
      const std::string_view word = absl::StripAsciiWhitespace(part);
      if (is_in_regex) {
        absl::StrAppend(words.mutable_words(words.words_size() - 1), ",", part);
      } else if (!word.empty()) {
        words.add_words(word);
      }
      if (words.words().empty()) continue;
      const std::string& last = *words.words().rbegin();
      is_in_regex = last.starts_with(kRegexOpening) &&
                    std::ranges::count(last, '(') > std::ranges::count(last, ')');
    }
  }
  if (words.words_size() == 1 && absl::EqualsIgnoreCase(words.words(0), "all")) words.Clear();
  return words;
}

std::vector<Argument> ConfigFlags::AppendTo(std::vector<Argument> own, bool with_step) {
  const auto add = [&own](const char* name, const char* value_name, auto& value, const char* help,
                          const std::vector<std::string>& choices = {}) {
    own.push_back({.name = name,
                   .help = help,
                   .value = &value,
                   .value_name = value_name,
                   .choices = choices});
  };
  add("--config", "FILE", config_,
      "A config.json to start from. The flags below override its keys");
  add("--out", "DIR", out_, "The folder that the dump is written to (the config's dump_path)");
  add("--task", "TASK", task_,
      "What to record: statistics, tensor (every value), structure (only the module tree), "
      "overflow_check (calls that give NaN or Inf), or flight (recent steps, written when "
      "something goes wrong). With `run`, free_benchmark starts the perturbation check",
      {"statistics", "tensor", "structure", "overflow_check", "flight", "free_benchmark"});
  add("--level", "LEVEL", level_,
      "Which calls to record: L0 for modules, L1 for operators, mix for both, L2 for Ascend "
      "kernels, or state for none. Every level records the loss, weights, gradients and optimizer "
      "state",
      {"state", "L0", "L1", "mix", "L2"});
  if (with_step) add("--step", "LIST", step_, "The steps to record, such as 0-2,10, or all");
  add("--rank", "LIST", rank_, "The ranks to record, such as 0,8-15, or all");
  add("--scope", "FIRST,LAST", scope_,
      "Record only the calls from FIRST to LAST, given by their full names. Give all to remove "
      "this filter");
  add("--list", "PARTS", list_,
      "Record only the calls whose names contain one of these texts. Give all to remove this "
      "filter");
  add("--tensor-list", "PARTS", tensor_list_,
      "With the task statistics, also save the tensors of the calls whose names contain one of "
      "these texts");
  add("--data-mode", "LIST", data_mode_,
      "Which passes and values to record: any of forward, backward, input and output, or all",
      {"all", "forward", "backward", "input", "output"});
  add("--summary-mode", "MODE", summary_mode_,
      "How to describe each tensor: statistics, or md5 to add a checksum. Level L2 also takes a "
      "list of statistics, such as max,min",
      {"statistics", "md5"});
  add("--file-format", "FORMAT", file_format_,
      "The format of tensor files at level L2: npy, or bin for CANN's own format", {"npy", "bin"});
  add("--overflow-nums", "N", overflow_nums_,
      "With the task overflow_check, stop after this many calls have overflowed. -1 means no "
      "limit");
  add("--window", "N", window_,
      "With the task flight, how many recent steps to keep in memory. Default: 10");
  add("--tokens", "", tokens_,
      "Also record each token's id and its row in every module, so that `compare` can pair a "
      "trainer with an inference engine. The dump then holds the text that the model was given");
  add("--token-axis", "AXIS", token_axis_,
      "With --tokens, the axis of the model's token ids that numbers the tokens: 1 for [batch, "
      "tokens], or 0 for [tokens, batch]",
      {"0", "1"});
  return own;
}

std::vector<std::string_view> ConfigFlags::TopLevelKeys(std::string_view task) const {
  std::vector<std::string_view> keys;
  if (level_) keys.emplace_back("level");
  if (step_) keys.emplace_back("step");
  if (rank_) keys.emplace_back("rank");
  if (task_ || summary_mode_ || file_format_ || overflow_nums_ || window_ || scope_ || list_ ||
      tensor_list_ || data_mode_)
    keys.insert(keys.end(), {"task", task});
  return keys;
}

absl::StatusOr<v1::ConfigChange> ConfigFlags::ToChange() const {
  v1::ConfigChange change;
  if (out_) {
    const absl::StatusOr<std::string> path = ResolveUserPath(*out_);
    if (!path.ok()) return UsageError("--out is \"", *out_, "\", but ", path.status().message());
    if (out_->empty()) return UsageError("--out is \"\", but must name a folder.");
    change.set_dump_path(*path);
  }
  if (config_) {
    // With --out, the file needs no dump_path.
    const absl::StatusOr<CheckedConfig> checked =
        ReadConfig(config_, OverrideOf(change.dump_path()));
    if (!checked.ok()) return checked.status();
    for (const std::string& warning : checked->warnings) Warn(warning);
    *change.mutable_replacement() = checked->config;
  }
  if (task_) change.set_task(*task_);
  if (level_) change.set_level(*level_);
  if (summary_mode_) change.set_summary_mode(*summary_mode_);
  if (file_format_) change.set_file_format(*file_format_);
  if (overflow_nums_) change.set_overflow_nums(*overflow_nums_);
  if (window_) change.set_flight_steps(*window_);
  if (tokens_) change.set_tokens(true);
  if (token_axis_) change.set_token_axis(*token_axis_);
  if (step_) *change.mutable_step() = ToWords(*step_);
  if (rank_) *change.mutable_rank() = ToWords(*rank_);
  if (scope_) *change.mutable_scope() = ToWords(*scope_);
  if (list_) *change.mutable_list() = ToWords(*list_);
  if (tensor_list_) *change.mutable_tensor_list() = ToWords(*tensor_list_);
  if (data_mode_) *change.mutable_data_mode() = ToWords(*data_mode_);
  return change;
}

}  // namespace tensortap
