#include "tools/cli/msprobe/flags.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/cli/ui/command.h"

namespace tensortap {
namespace {

using analysis::Edition;
using Format = analysis::ResultOptions::Format;

constexpr std::string_view kUsage =
    R"(These commands take the flags of msprobe 26.2, and write its files:

  tensortap compare -tp TARGET -gp GOLDEN [-o DIR] [FLAGS]
  tensortap overflow_check -i STEP_DIR [-o DIR]
  tensortap acc_check ...      See `tensortap acc_check --help`

  -tp, --target_path PATH      The run under test: a dump.json, or a folder of a step, a run or stages
  -gp, --golden_path PATH      The trusted run, given in the same way
  -fm, --fuzzy_match           Pair calls by module and order instead of by name
  -da, --diff_analyze          Write JSON files that name the first call that differs
       --xlsx                  Write workbooks instead of CSV files
       --rank LIST             Compare only these ranks, such as 0,1
       --step LIST             Compare only these steps

These take the flags of msprobe 8.1.2:

  tensortap -f pytorch|mindspore compare -i compare.json [-o DIR] [FLAGS]
  tensortap -f pytorch|mindspore nan_analyze -i STEP_DIR [-o DIR]
  tensortap -f pytorch|mindspore run_ut ...    See `tensortap run_ut --help`

  -i,  --input_path PATH       For compare, a JSON file with "npu_path" (the run under test)
                               and "bench_path" (the trusted run). Otherwise, a step's folder
  -s,  --stack_mode            Add a column with the call stacks from "stack_path"
  -c,  --compare_only          Write only the workbook, and no advisor file
  -f,  --fuzzy_match           Pair calls by module and order instead of by name
  -hl, --highlight             Colour the suspicious rows of the workbook

Both kinds also take these:

  -o,  --output_path DIR       The folder for the results. Default: ./output
  -dm, --data_mapping FILE     A YAML file that maps the names of rows between the runs
  -am, --api_mapping [FILE]    A YAML file that maps the names of APIs
  -cm, --cell_mapping [FILE]   A YAML file that maps the names of cells or modules
  -lm, --layer_mapping [FILE]  A YAML file that maps the names of each class's child modules
)";

// A long flag may have dashes for its underscores, as verl's guide spells them.
struct Word {
  [[nodiscard]] bool Is(std::string_view brief, std::string_view whole) const {
    const auto are_alike = [](char ours, char given) {
      return ours == given || (ours == '_' && given == '-');
    };
    return text == brief || std::ranges::equal(whole, text, are_alike);
  }

  std::string_view text;
  const std::string* value = nullptr;  // This is the next word, or null if that word is a flag.
};

struct LackedFlag {
  std::string_view brief;
  std::string_view whole;
  std::string_view purpose;
};

constexpr std::array<LackedFlag, 12> kLackedFlags = {{
    {"-tensor_log", "--is_print_compare_log", "logs each tensor as it is compared"},
    {"--consistent_check", "--consistent_check", "compares training with inference"},
    {"--backend", "--backend", "belongs to --consistent_check"},
    {"--config", "--config", "changes tensors before they are compared"},
    {"-fr", "--fusion_rule_file", "is for offline models"},
    {"-qfr", "--quant_fusion_rule_file", "is for offline models"},
    {"-cfr", "--close_fusion_rule_file", "is for offline models"},
    {"-ofs", "--onnx_fusion_switch", "is for offline models"},
    {"--input_data", "--input_data", "is for offline models"},
    {"--input_shape", "--input_shape", "is for offline models"},
    {"--output_size", "--output_size", "is for offline models"},
    {"--dym_shape_range", "--dym_shape_range", "is for offline models"},
}};

absl::Status Refuse(const auto&... why) {
  return UsageError(why..., "\nSee `tensortap -f pytorch --help`.");
}

// Each function below applies one flag, and returns whether it used the word's value.

absl::StatusOr<bool> TakePath(const Word& word, std::string& path) {
  if (word.value == nullptr) return Refuse(word.text, " needs a path.");
  path = *word.value;
  return true;
}

absl::StatusOr<bool> TakeNumbers(const Word& word, std::set<std::int64_t>& numbers) {
  for (const std::string_view text :
       absl::StrSplit(word.value == nullptr ? std::string_view() : *word.value, ',')) {
    std::int64_t number = 0;
    if (!absl::SimpleAtoi(text, &number))
      return Refuse(word.text, " needs numbers with commas between them, such as 0,1.");
    numbers.insert(number);
  }
  if (numbers.empty()) return Refuse(word.text, " needs a number.");
  return true;
}

absl::Status RefuseUnknown(const Word& word, const MsprobeFlags& flags) {
  return Refuse("\"", word.text, "\" is not a flag of msprobe's ", flags.command, ".");
}

absl::StatusOr<bool> TakeFlagOf8(const Word& word, MsprobeFlags& flags) {
  if (word.Is("-i", "--input_path")) return TakePath(word, flags.input);
  if (word.Is("-s", "--stack_mode")) {
    flags.results.wants_stacks = true;
  } else if (word.Is("-c", "--compare_only")) {
    flags.results.advises = false;
  } else if (word.Is("-f", "--fuzzy_match")) {
    flags.results.is_fuzzy = true;
  } else if (word.Is("-hl", "--highlight")) {
    flags.results.highlights = true;
  } else {
    return RefuseUnknown(word, flags);
  }
  return false;
}

absl::StatusOr<bool> TakeFlagOf26(const Word& word, MsprobeFlags& flags) {
  if (word.Is("-tp", "--target_path")) return TakePath(word, flags.target);
  if (word.Is("-gp", "--golden_path")) return TakePath(word, flags.golden);
  if (word.text == "--rank") return TakeNumbers(word, flags.ranks);
  if (word.text == "--step") return TakeNumbers(word, flags.steps);
  if (word.Is("-m", "--mode")) {
    if (word.value != nullptr && *word.value == "auto") return true;
    return Refuse("tensortap does not have ", word.text, " ",
                  word.value == nullptr ? "\"\"" : *word.value,
                  ". Its only mode is auto, which compares dumps of PyTorch and MindSpore.");
  }
  for (const LackedFlag& lacked : kLackedFlags) {
    if (word.Is(lacked.brief, lacked.whole))
      return Refuse("tensortap does not have ", word.text, ", which ", lacked.purpose, ".");
  }
  if (word.Is("-fm", "--fuzzy_match")) {
    flags.results.is_fuzzy = true;
  } else if (word.Is("-da", "--diff_analyze")) {
    flags.results.format = Format::kFirstDifference;
  } else if (word.text != "--xlsx") {
    return RefuseUnknown(word, flags);
  } else if (flags.results.format == Format::kCsv) {
    flags.results.format = Format::kWorkbook;
  }
  return false;
}

absl::StatusOr<bool> TakeFlag(const Word& word, MsprobeFlags& flags) {
  if (word.Is("-o", "--output_path")) return TakePath(word, flags.results.folder);
  if (flags.command == "overflow_check") {
    if (word.Is("-i", "--input_path")) return TakePath(word, flags.input);
    return RefuseUnknown(word, flags);
  }
  if (word.Is("-dm", "--data_mapping") || word.Is("-am", "--api_mapping") ||
      word.Is("-cm", "--cell_mapping") || word.Is("-lm", "--layer_mapping")) {
    flags.results.is_fuzzy = true;
    if (word.value != nullptr) flags.maps.push_back(*word.value);
    return word.value != nullptr;
  }
  return flags.results.edition == Edition::k8 ? TakeFlagOf8(word, flags)
                                              : TakeFlagOf26(word, flags);
}

// Reads the words before the flags, and returns their number.
absl::StatusOr<std::size_t> TakeCommand(const std::vector<std::string>& words,
                                        MsprobeFlags& flags) {
  if (!words.front().starts_with('-')) {
    flags.command = words.front();
    flags.results.edition = Edition::k26;
    flags.results.format = Format::kCsv;
    flags.results.advises = false;
    return 1;
  }
  if (words.size() < 2 || (words[1] != "pytorch" && words[1] != "mindspore"))
    return Refuse("-f takes pytorch or mindspore.");
  if (words.size() < 3 || (words[2] != "compare" && words[2] != "nan_analyze"))
    return Refuse(
        "The framework must be followed by a command, such as compare, nan_analyze or run_ut.");
  flags.command = words[2];
  return 3;
}

}  // namespace

absl::StatusOr<MsprobeFlags> MsprobeFlags::Parse(const std::vector<std::string>& words) {
  MsprobeFlags flags;
  const absl::StatusOr<std::size_t> first = TakeCommand(words, flags);
  if (!first.ok()) return first.status();
  for (std::size_t i = *first; i < words.size(); ++i) {
    const bool has_value = i + 1 < words.size() && !words[i + 1].starts_with('-');
    const absl::StatusOr<bool> took_value =
        TakeFlag({words[i], has_value ? &words[i + 1] : nullptr}, flags);
    if (!took_value.ok()) return took_value.status();
    i += *took_value ? 1 : 0;
  }
  if (flags.command == "compare" && flags.results.edition == Edition::k26) {
    if (flags.target.empty() || flags.golden.empty())
      return Refuse("compare needs both -tp and -gp.");
  } else if (flags.input.empty()) {
    return Refuse(flags.command, " needs -i.");
  }
  return flags;
}

std::string_view MsprobeUsage() { return kUsage; }

std::vector<std::string> SplitAtEquals(const std::vector<std::string>& words) {
  std::vector<std::string> split;
  for (const std::string& word : words) {
    const std::size_t at = word.starts_with('-') ? word.find('=') : std::string::npos;
    split.push_back(word.substr(0, at));
    if (at != std::string::npos) split.push_back(word.substr(at + 1));
  }
  return split;
}

bool IsRunFlag(std::string_view word) {
  return Word{word}.Is("-tp", "--target_path") || Word{word}.Is("-gp", "--golden_path");
}

}  // namespace tensortap
