#include "tools/cli/adump/adump_files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/formats/adump/output_files.h"
#include "common/formats/csv/csv.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

using Mapping = absl::flat_hash_map<std::string, std::string>;

// Reads the folder's mapping.csv. When a file's name would be too long, CANN names the file with
// digits and lists the full name there.
Mapping ReadMapping(const fs::path& folder) {
  constexpr std::uintmax_t kMaxMappingBytes = 256 << 20;
  const fs::path path = folder / adump::kMappingFileName;
  std::error_code error;
  Mapping mapping;
  if (fs::file_size(path, error) > kMaxMappingBytes || error) return mapping;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> cells = SplitCsvLine(absl::StripAsciiWhitespace(line));
    if (cells.size() == 2) mapping[cells[0]] = cells[1];
  }
  return mapping;
}

class Finder {
 public:
  explicit Finder(const std::string& output_folder) {
    std::error_code ignored;
    if (!output_folder.empty()) output_folder_ = fs::weakly_canonical(output_folder, ignored);
  }

  void Add(const fs::path& path) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) {
      AddError(path, error.message());
    } else if (fs::is_directory(status)) {
      AddFolder(path, "");
    } else if (fs::is_regular_file(status)) {
      AddFile(path, "", /*is_named=*/true);
    } else {
      AddError(path, "it is neither a regular file nor a folder");
    }
  }

  AdumpListing Finish() { return std::move(listing_); }

 private:
  void AddError(const fs::path& path, std::string_view why) {
    listing_.errors.push_back(absl::StrCat(path.native(), ": ", why));
  }

  // Loads the folder's mapping, unless it is already loaded, and returns the folder's real path.
  const fs::path& Enter(const fs::path& folder) {
    if (folder != folder_ || real_folder_.empty()) {
      std::error_code ignored;
      folder_ = folder;
      real_folder_ = fs::weakly_canonical(folder.empty() ? "." : folder, ignored);
      mapping_ = ReadMapping(folder);
    }
    return real_folder_;
  }

  void AddFolder(const fs::path& folder, const fs::path& relative) {
    const std::string real = Enter(folder);
    // Links may lead to one folder twice.
    if ((!relative.empty() && real == output_folder_) || !seen_.insert(real).second) return;
    std::error_code error;
    std::vector<fs::directory_entry> entries;
    for (fs::directory_iterator next(folder, error); !error && next != fs::directory_iterator();
         next.increment(error)) {
      entries.push_back(*next);
    }
    if (error) AddError(folder, error.message());
    std::ranges::sort(entries);
    const auto is_file = [&](const fs::directory_entry& entry) {
      if (!entry.is_directory(error)) return true;
      // A link to a folder above would bring in all that lies beside the tree.
      return real.starts_with((fs::canonical(entry, error) / "").native());
    };
    const auto folders = std::ranges::stable_partition(entries, is_file);
    const auto earlier_files = std::ssize(listing_.files);
    for (auto file = entries.begin(); file != folders.begin(); ++file) {
      AddFile(file->path(), relative, /*is_named=*/false);
    }
    std::ranges::stable_sort(listing_.files.begin() + earlier_files, listing_.files.end(), {},
                             [](const AdumpFile& file) { return file.name.timestamp; });
    for (const fs::path& inner : folders) AddFolder(inner, relative / inner.filename());
  }

  void AddFile(const fs::path& path, const fs::path& relative, bool is_named) {
    const fs::path& folder = Enter(path.parent_path());
    const std::string on_disk = path.filename();
    const auto mapped = mapping_.find(on_disk);
    const std::string& full = mapped == mapping_.end() ? on_disk : mapped->second;
    absl::StatusOr<adump::DumpName> name =
        adump::ParseDumpName(absl::StrCat(folder.native(), "/", full));
    if (!name.ok() && !is_named) {
      if (full.find("../") != std::string::npos) return AddError(path, name.status().message());
      ++listing_.skipped;
      return;
    }
    if (!seen_.insert(folder / on_disk).second) return;
    std::error_code error;
    AdumpFile file = {.path = path,
                      .folder = relative,
                      .size = fs::file_size(path, error),
                      .name = name.value_or(adump::DumpName()),
                      .has_runtime_name = name.ok()};
    if (error) return AddError(path, error.message());
    if (!name.ok()) {
      file.name.stem = adump::AsFileName(absl::StripSuffix(on_disk, ".csv"));
      if (on_disk.ends_with(".csv")) file.name.content = adump::Content::kStatistics;
    }
    listing_.files.push_back(std::move(file));
  }

  AdumpListing listing_;
  absl::flat_hash_set<std::string> seen_;
  fs::path output_folder_;
  fs::path folder_;
  fs::path real_folder_;
  Mapping mapping_;
};

}  // namespace

AdumpListing FindAdumpFiles(const std::vector<std::string>& paths,
                            const std::string& output_folder) {
  Finder finder(output_folder);
  for (const std::string& path : paths) finder.Add(path);
  return finder.Finish();
}

}  // namespace tensortap
