#include "tools/analysis/dumps/run.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/journal/file_names.h"
#include "common/formats/manifest/stored_manifest.h"

namespace tensortap::analysis {
namespace {

namespace fs = std::filesystem;

// A folder without a number, as "rank" is outside a distributed job, counts as 0.
std::optional<std::int64_t> NumberAfter(std::string_view prefix, const fs::path& folder) {
  const std::string name = folder.filename();
  std::string_view digits = name;
  if (!absl::ConsumePrefix(&digits, prefix)) return std::nullopt;
  absl::ConsumePrefix(&digits, "_");
  std::int64_t number = 0;
  if (digits.empty()) return 0;
  return absl::ascii_isdigit(digits[0]) && absl::SimpleAtoi(digits, &number) ? std::optional(number)
                                                                             : std::nullopt;
}

std::optional<fs::path> DumpFileIn(const fs::path& folder) {
  std::error_code error;
  for (const char* name : {"dump.json", "debug.json", "statistic.csv"}) {
    if (fs::exists(folder / name, error)) return folder / name;
  }
  return std::nullopt;
}

std::vector<fs::path> FoldersIn(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code gone;
    if (entry->is_directory(gone)) found.push_back(entry->path());
  }
  std::ranges::sort(found);
  return found;
}

Source SourceOfFile(const fs::path& file) {
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(file, error), error).parent_path();
  Source source{.file = file,
                .step = NumberAfter("step", folder.parent_path())
                            .value_or(NumberAfter("step", folder).value_or(0)),
                .rank = NumberAfter("rank", folder).value_or(0)};
  const absl::StatusOr<Folder> opened = Folder::OpenExisting(folder);
  if (const auto manifest = opened.ok() ? ReadStoredManifest(*opened) : opened.status();
      manifest.ok()) {
    source.step = manifest->step;
    source.rank = manifest->rank.value_or(0);
  }
  return source;
}

void AddRanks(const fs::path& step_folder, std::int64_t step, std::vector<Source>& sources) {
  std::vector<Source> ranked;
  std::vector<Source> unranked;
  for (const fs::path& folder : FoldersIn(step_folder)) {
    const std::string file = DumpFileIn(folder).value_or(folder / "dump.json");
    const std::optional<std::int64_t> rank = NumberAfter("rank", folder);
    if (rank && folder.filename() != "rank") {
      ranked.push_back({file, step, *rank});
      // msprobe 26 names the folder after the process's id.
    } else if (rank || NumberAfter("proc", folder)) {
      unranked.push_back({file, step, std::ssize(unranked)});
    }
  }
  // If there are numbered ranks, the other folders hold only what ran before the process group was
  // created.
  const std::vector<Source>& chosen = ranked.empty() ? unranked : ranked;
  sources.insert(sources.end(), chosen.begin(), chosen.end());
}

void Search(const fs::path& top, Run& run) {
  std::error_code error;
  const bool is_folder = fs::is_directory(top, error);
  std::optional<fs::path> file = is_folder ? DumpFileIn(top) : top;
  // These two files are read with the rest of their folder.
  if (!is_folder && (top.filename() == kCallsFileName || top.filename() == kStateFileName))
    file = DumpFileIn(top.parent_path()).value_or(top.parent_path() / "dump.json");
  if (file) {
    run.sources.push_back(SourceOfFile(*file));
    run.names_step = run.names_rank = true;
    return;
  }
  for (const fs::path& folder : FoldersIn(top)) {
    if (const auto step = NumberAfter("step", folder)) AddRanks(folder, *step, run.sources);
  }
  if (!run.sources.empty()) return;
  run.names_step = true;
  AddRanks(top, NumberAfter("step", fs::canonical(top, error)).value_or(0), run.sources);
}

bool HoldsGradientProbe(const fs::path& top) {
  std::vector<fs::path> folders = FoldersIn(top);
  folders.push_back(top);
  return std::ranges::any_of(folders, [](const fs::path& folder) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      if (entry->path().filename().string().starts_with("grad_summary_")) return true;
    }
    return false;
  });
}

}  // namespace

absl::StatusOr<Run> Run::Find(const std::string& path, const Selection& selection) {
  Run run{.path = path, .sources = {}, .selection = selection};
  std::error_code error;
  if (!fs::exists(path, error)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Can't read \"", path, "\": ", error ? error.message() : "it does not exist", "."));
  }
  Search(path, run);
  const auto has_file = [&](const Source& source) { return fs::exists(source.file, error); };
  if (std::ranges::none_of(run.sources, has_file) && HoldsGradientProbe(path)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", path,
        "\" holds the tables of the task grad_probe, and no dump. Open its CSV files, or compare "
        "two such runs with `tensortap grad_compare`."));
  }
  if (run.sources.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "There is no dump in \"", path,
        "\". Give a dump path, the folder of one step or one rank in it, or a dump.json."));
  }
  std::erase_if(run.sources, [&](const Source& source) {
    return selection.step.value_or(source.step) != source.step ||
           selection.rank.value_or(source.rank) != source.rank;
  });
  if (run.sources.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", path, "\" has no dump",
                     selection.step ? absl::StrCat(" of step ", *selection.step) : "",
                     selection.rank ? absl::StrCat(" of rank ", *selection.rank) : "",
                     ". `tensortap show` lists its steps and ranks."));
  }
  std::ranges::sort(run.sources, {},
                    [](const Source& source) { return std::tuple(source.step, source.rank); });
  return run;
}

std::vector<std::int64_t> Run::Steps() const {
  std::vector<std::int64_t> steps;
  for (const Source& source : sources) {
    if (steps.empty() || steps.back() != source.step) steps.push_back(source.step);
  }
  return steps;
}

std::vector<Source> Run::RanksOf(std::int64_t step) const {
  const auto found = std::ranges::equal_range(sources, step, {}, &Source::step);
  return {found.begin(), found.end()};
}

std::uint64_t Run::Bytes() const {
  std::uint64_t total = 0;
  for (const Source& source : sources) {
    const fs::path file = source.file;
    const fs::path folder = file.parent_path();
    for (const fs::path& each :
         {file, folder / "stack.json", folder / "construct.json", folder / kCallsFileName,
          folder / kStateFileName, folder / kTokensFileName}) {
      std::error_code error;
      const std::uintmax_t size = fs::file_size(each, error);
      total += error ? 0 : size;
    }
  }
  return total;
}

}  // namespace tensortap::analysis
