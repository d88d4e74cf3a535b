#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "common/base/user_text.h"
#include "tools/analysis/msprobe/result_files.h"
#include "tools/analysis/report/permissions.h"
#include "tools/analysis/report/reports.h"
#include "tools/cli/msprobe/commands.h"
#include "tools/cli/python/commands.h"
#include "tools/cli/ui/command.h"
#include "tools/cli/ui/progress.h"

namespace tensortap {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: tensortap -f pytorch|mindspore compare -i compare.json [-o DIR] [FLAGS]
       tensortap -f pytorch|mindspore nan_analyze -i STEP_DIR [-o DIR]
       tensortap -f pytorch|mindspore run_ut ...    See `tensortap run_ut --help`

  -i,  --input_path PATH       For compare, a JSON file with "npu_path" (the run under test)
                               and "bench_path" (the trusted run). For nan_analyze, a step's folder
  -o,  --output_path DIR       The folder for the results. Default: ./output
  -s,  --stack_mode            Add a column with the call stacks from "stack_path"
  -c,  --compare_only          Write only the workbook, and no advisor file
  -f,  --fuzzy_match           Pair calls by module and order instead of by name
  -hl, --highlight             Colour the suspicious rows of the workbook
  -dm, --data_mapping FILE     A YAML file that maps the names of rows between the runs
  -am, --api_mapping [FILE]    A YAML file that maps the names of APIs
  -cm, --cell_mapping [FILE]   A YAML file that maps the names of cells or modules
  -lm, --layer_mapping [FILE]  A YAML file that maps the names of each class's child modules
)";

struct Flags {
  std::string command;
  std::string input;
  std::vector<std::string> maps;
  analysis::ResultOptions results{.folder = "./output"};
};

absl::Status Refuse(std::string_view why) {
  return UsageError(why, "\nSee `tensortap -f pytorch --help`.");
}

std::vector<std::string> SplitAtEquals(const std::vector<std::string>& words) {
  std::vector<std::string> split;
  for (const std::string& word : words) {
    const std::size_t at = word.starts_with('-') ? word.find('=') : std::string::npos;
    split.push_back(word.substr(0, at));
    if (at != std::string::npos) split.push_back(word.substr(at + 1));
  }
  return split;
}

// Applies one flag. `value` is the next word, or null if that word is a flag. Returns whether the
// flag consumed `value`.
absl::StatusOr<bool> TakeFlag(std::string_view word, const std::string* value, Flags& flags) {
  const auto is = [&](std::string_view brief, std::string_view whole) {
    return word == brief || word == whole;
  };
  const bool is_input = is("-i", "--input_path");
  if (is_input || is("-o", "--output_path")) {
    if (value == nullptr) return Refuse(absl::StrCat(word, " needs a path."));
    (is_input ? flags.input : flags.results.folder) = *value;
    return true;
  }
  if (is("-dm", "--data_mapping") || is("-am", "--api_mapping") || is("-cm", "--cell_mapping") ||
      is("-lm", "--layer_mapping")) {
    flags.results.is_fuzzy = true;
    if (value != nullptr) flags.maps.push_back(*value);
    return value != nullptr;
  }
  if (is("-s", "--stack_mode")) {
    flags.results.wants_stacks = true;
  } else if (is("-c", "--compare_only")) {
    flags.results.advises = false;
  } else if (is("-f", "--fuzzy_match")) {
    flags.results.is_fuzzy = true;
  } else if (is("-hl", "--highlight")) {
    flags.results.highlights = true;
  } else {
    return Refuse(absl::StrCat("\"", word, "\" is not a flag of ", flags.command, "."));
  }
  return false;
}

absl::StatusOr<Flags> Parse(const std::vector<std::string>& words) {
  Flags flags;
  if (words.size() < 2 || (words[1] != "pytorch" && words[1] != "mindspore"))
    return Refuse("-f takes pytorch or mindspore.");
  if (words.size() < 3 || (words[2] != "compare" && words[2] != "nan_analyze"))
    return Refuse(
        "The framework must be followed by a command, such as compare, nan_analyze or run_ut.");
  flags.command = words[2];
  for (std::size_t i = 3; i < words.size(); ++i) {
    const bool has_value = i + 1 < words.size() && !words[i + 1].starts_with('-');
    const absl::StatusOr<bool> took_value =
        TakeFlag(words[i], has_value ? &words[i + 1] : nullptr, flags);
    if (!took_value.ok()) return took_value.status();
    i += *took_value ? 1 : 0;
  }
  if (flags.input.empty()) return Refuse(absl::StrCat(flags.command, " needs -i."));
  return flags;
}

absl::Status Compare(const Flags& flags) {
  const absl::StatusOr<analysis::Request> request = analysis::Request::Read(flags.input);
  if (!request.ok()) return request.status();
  analysis::ComparisonOptions options;
  for (const std::string& path : flags.maps) {
    if (absl::Status status = options.mapping.AddFile(path); !status.ok()) return status;
  }
  Progress progress(request->tested.Bytes() + request->trusted.Bytes());
  options.on_bytes = progress.Listener();
  const analysis::NarrowedUmask narrowed(analysis::PathsOf({&request->tested, &request->trusted}),
                                         flags.results.folder);
  analysis::Comparison comparison;
  const auto paths = analysis::WriteCompareResults(*request, flags.results, options, comparison);
  progress.Clear();
  if (!paths.ok()) return paths.status();
  std::cout << analysis::TextReport(comparison);
  for (const std::string& path : *paths) std::cout << "Wrote " << EscapeControls(path) << '\n';
  return absl::OkStatus();
}

absl::Status AnalyseNan(const Flags& flags) {
  const absl::StatusOr<analysis::Run> run = analysis::Run::Find(flags.input);
  if (!run.ok()) return run.status();
  Progress progress(run->Bytes());
  const absl::StatusOr<analysis::NanSearch> search =
      analysis::SearchForNan(*run, progress.Listener());
  progress.Clear();
  if (!search.ok()) return search.status();
  std::cout << analysis::TextReport(*search);
  if (!search->first) return absl::OkStatus();
  // The NaN may be in a step that was moved aside, which is not among the run's own sources.
  const analysis::Run shown{.path = "", .sources = {{.file = search->first->place.file}}};
  const analysis::NarrowedUmask narrowed(analysis::PathsOf({&*run, &shown}), flags.results.folder);
  const absl::StatusOr<std::string> path =
      analysis::WriteAnomalyFile(*search->first, flags.results.folder);
  if (path.ok()) std::cout << "Wrote " << EscapeControls(*path) << '\n';
  return path.status();
}

}  // namespace

int RunAsMsprobe(const std::vector<std::string>& words) {
  const std::vector<std::string> split = SplitAtEquals(words);
  if (split.size() > 2 && IsPythonCommand(split[2])) {
    // The framework is not passed on, because the dump says which framework made it.
    return RunInPython({std::ranges::find(words, split[2]), words.end()});
  }
  if (std::ranges::count(split, "-h") + std::ranges::count(split, "--help") > 0) {
    std::cout << kUsage;
    return EXIT_SUCCESS;
  }
  const absl::StatusOr<Flags> flags = Parse(split);
  if (!flags.ok()) return Fail(flags.status());
  const absl::Status status = flags->command == "compare" ? Compare(*flags) : AnalyseNan(*flags);
  return status.ok() ? EXIT_SUCCESS : Fail(status);
}

}  // namespace tensortap
