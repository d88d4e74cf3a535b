#include <fcntl.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_path.h"
#include "common/base/user_text.h"
#include "common/formats/adump/device_statistics.h"
#include "common/formats/adump/dump_file.h"
#include "common/formats/adump/output_files.h"
#include "common/formats/adump/source.h"
#include "common/libc/unique_fd.h"
#include "tools/analysis/report/permissions.h"
#include "tools/cli/adump/adump_files.h"
#include "tools/cli/adump/adump_report.h"
#include "tools/cli/ui/commands.h"
#include "tools/cli/ui/json_output.h"
#include "tools/cli/ui/progress.h"

namespace tensortap {
namespace {

struct AdumpFlags {
  std::optional<std::vector<std::string>> paths;
  AdumpReportOptions report;
  std::string out;
};

void WarnAbout(const AdumpFile& file, std::string_view what) {
  Warn(EscapeControls(absl::StrCat(file.path, ": ", what, ".")));
}

absl::Status OpenAndHandle(const AdumpFile& file, auto& handler, Progress& progress) {
  // O_NONBLOCK keeps us from hanging if a FIFO has taken the file's place.
  const UniqueFd fd(open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "cannot open the file");
  return handler.Handle(file, adump::Source(fd.get(), file.size, [&] { progress.Show(); }),
                        progress);
}

// Handles every file, even if some fail, and returns the exit status. `handler` is a ReportPrinter
// or a Converter. Its ContinuesAfter returns false if the remaining files would fail the same way.
int HandleAll(const AdumpListing& listing, auto& handler) {
  for (const std::string& error : listing.errors) Warn(EscapeControls(error + "."));
  if (listing.files.empty()) {
    if (!listing.errors.empty()) return EXIT_FAILURE;
    Warn(absl::StrCat(
        "Found no kernel dump among ", Counted(listing.skipped, "file"),
        ". CANN names its dump files <type>.<name>.<task>.<stream>.<time>. If a file was renamed, "
        "give its own path instead of its folder. To read a dump that tensortap made, use "
        "`tensortap show`, or record it again with --file-format bin."));
    return EXIT_FAILURE;
  }
  std::uint64_t bytes = 0;
  for (const AdumpFile& file : listing.files) bytes += file.size;
  Progress progress(listing.files.size(), bytes);
  std::uint64_t failures = 0;
  for (const AdumpFile& file : listing.files) {
    if (const absl::Status status = OpenAndHandle(file, handler, progress); !status.ok()) {
      progress.Clear();
      WarnAbout(file, status.message());
      if (!handler.ContinuesAfter(file, status)) return EXIT_FAILURE;
      ++failures;
    }
    progress.FinishFile(file.size);
  }
  progress.Clear();
  if (listing.skipped > 0) {
    Warn(absl::StrCat("Passed over ", Counted(listing.skipped, "file"),
                      " not named like a kernel dump."));
  }
  if (failures > 0 && listing.files.size() > 1) {
    Warn(absl::StrCat(failures, " of ", listing.files.size(), " files failed."));
  }
  return failures == 0 && listing.errors.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
}

class ReportPrinter {
 public:
  explicit ReportPrinter(const AdumpReportOptions& options) : options_(options) {}

  absl::Status Handle(const AdumpFile& file, const adump::Source& source, Progress& progress) {
    const absl::StatusOr<std::string> report = ReportOnAdumpFile(file, source, options_);
    if (!report.ok()) return report.status();
    progress.Clear();
    Print(*report);
    return absl::OkStatus();
  }

  bool ContinuesAfter(const AdumpFile& file, const absl::Status& failure) {
    if (options_.json) Print(FormatJson({{"path", file.path}, {"error", failure.message()}}));
    return true;
  }

 private:
  void Print(std::string_view report) {
    if (!std::exchange(is_first_, false)) std::cout << (options_.json ? ",\n" : "\n");
    std::cout << report;
  }

  AdumpReportOptions options_;
  bool is_first_ = true;
};

class Converter {
 public:
  explicit Converter(std::string out) : out_(std::move(out)) {}

  absl::Status Handle(const AdumpFile& file, const adump::Source& source, Progress& progress) {
    const bool is_text = file.name.content == adump::Content::kStatistics;
    const std::string name = absl::StrCat(file.name.stem, is_text ? ".csv" : "");
    const auto [first, is_new] = sources_.try_emplace(absl::StrCat(file.folder, "/", name), &file);
    if (!is_new) {
      return absl::AlreadyExistsError(absl::StrCat("its files would replace those of ",
                                                   first->second->path,
                                                   ". Convert it into another folder"));
    }
    absl::StatusOr<adump::DumpFile> dump = adump::DumpFile();
    if (!is_text) dump = adump::ReadDumpFile(source);
    absl::Status status = is_text ? adump::ReadDeviceStatistics(source).status() : dump.status();
    if (!status.ok()) return status;
    const std::string path = absl::StrCat(out_, "/", file.folder);
    const analysis::NarrowedUmask narrowed({file.path}, path);
    const absl::StatusOr<Folder> folder = Folder::OpenPath(path);
    if (!folder.ok()) return folder.status();

    if (is_text) status = Count(adump::WriteCopy(*folder, name, source));
    for (const adump::Tensor& tensor : dump->tensors) {
      const bool is_record =
          file.name.content == adump::Content::kOverflow && tensor.role == adump::Role::kOutput;
      const auto write = is_record ? adump::WriteOverflowReport : adump::WriteTensor;
      status.Update(Count(write(*folder, name, source, tensor)));
      if (is_record || tensor.note.empty()) continue;
      progress.Clear();
      WarnAbout(file,
                absl::StrCat(adump::RoleName(tensor.role), " ", tensor.slot, ": ", tensor.note));
    }
    if (status.ok()) ++converted_;
    return status;
  }

  static bool ContinuesAfter(const AdumpFile& /*file*/, const absl::Status& failure) {
    if (!absl::IsResourceExhausted(failure)) return true;
    Warn(
        "Stopped, because the disk is full. Free some space or choose another --out, and run the "
        "command again.");
    return false;
  }

  [[nodiscard]] std::string Summary() const {
    return absl::StrCat("Converted ", Counted(converted_, "dump"), " into ",
                        Counted(written_, "file"), " in ", EscapeControls(out_), "\n");
  }

 private:
  absl::Status Count(const absl::StatusOr<std::string>& name) {
    if (name.ok() && !name->empty()) ++written_;
    return name.status();
  }

  std::string out_;
  // The key is the output path of the file, without its suffixes.
  absl::flat_hash_map<std::string, const AdumpFile*> sources_;
  std::uint64_t converted_ = 0;
  std::uint64_t written_ = 0;
};

int Show(const AdumpFlags& flags) {
  ReportPrinter printer(flags.report);
  const AdumpListing listing = FindAdumpFiles(*flags.paths);
  if (flags.report.json) std::cout << "[";
  const int exit_status = HandleAll(listing, printer);
  if (flags.report.json) std::cout << "]\n";
  return exit_status;
}

int Convert(const AdumpFlags& flags) {
  if (flags.out.empty()) {
    return FailUsage("An output folder is required. Add --out DIR.");
  }
  const absl::StatusOr<std::string> out = ResolveUserPath(flags.out);
  if (!out.ok()) return Fail(out.status());
  const AdumpListing listing = FindAdumpFiles(*flags.paths, *out);
  if (!listing.files.empty()) {
    if (const absl::Status made = Folder::OpenPath(*out).status(); !made.ok()) return Fail(made);
  }
  Converter converter(*out);
  const int exit_status = HandleAll(listing, converter);
  if (!listing.files.empty()) std::cout << converter.Summary();
  return exit_status;
}

}  // namespace

Command AdumpCommand() {
  const auto flags = std::make_shared<AdumpFlags>();
  const Argument paths = {
      .name = "PATH",
      .help = "Kernel dump files that CANN wrote, or folders to search for such files",
      .value = &flags->paths};
  const Command show{
      .name = "show",
      .help =
          "Print each kernel's tensors and their statistics. The statistics ignore the padding "
          "that the device's formats add",
      .arguments = {paths,
                    {.name = "--json",
                     .help = "Print a JSON array with one object for each file",
                     .value = &flags->report.json},
                    {.name = "--no-statistics",
                     .help = "Skip the statistics and read only each file's header. This is quick "
                             "for files of any size, unless you add --checksums",
                     .value = &flags->report.headers_only},
                    {.name = "--checksums",
                     .help = "Also print the CRC-32 and the MD5 of each tensor's values",
                     .value = &flags->report.checksums}},
      .run = [flags] { return Show(*flags); }};
  const Command convert{
      .name = "convert",
      .help =
          "Write each tensor as a .npy file in the shape that the model uses, and each overflow "
          "record as JSON",
      .arguments = {paths,
                    {.name = "--out",
                     .help = "The output folder, which is required. It gets the same subfolders as "
                             "the input, and existing files with the same names are replaced",
                     .value = &flags->out,
                     .value_name = "DIR"}},
      .run = [flags] { return Convert(*flags); }};
  return {
      .name = "adump",
      .help =
          "Read the kernel dumps that CANN writes on Ascend devices. No Ascend software is needed",
      .subcommands = {show, convert}};
}

}  // namespace tensortap
