#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "proto/version.h"
#include "tools/cli/doctor/checks.h"
#include "tools/cli/package/installed_files.h"
#include "tools/cli/ui/commands.h"

namespace tensortap {
namespace {

namespace fs = std::filesystem;

// Every group but "daemon" is checked by a probe in a Python process.
constexpr std::array<std::string_view, 7> kGroups = {"daemon", "python",    "msprobe",  "cann",
                                                     "torch",  "torch_npu", "mindspore"};

struct DoctorFlags {
  std::optional<std::vector<std::string>> only;
  std::string python;
  bool no_devices = false;
  double timeout = 120;
  bool json = false;
};

// Returns the groups that --only names, or an empty set without that flag.
absl::StatusOr<std::set<std::string>> NamedGroups(const DoctorFlags& flags) {
  if (!flags.only) return std::set<std::string>();
  std::set<std::string> names =
      absl::StrSplit(absl::AsciiStrToLower(absl::StrJoin(*flags.only, ",")), ',');
  for (const std::string& name : names) {
    if (std::ranges::count(kGroups, name) == 0) {
      return UsageError("--only has \"", name, "\". Choose from ", absl::StrJoin(kGroups, ", "),
                        ".");
    }
  }
  return names;
}

Finding CheckFiles(const fs::path& package) {
  for (const std::string_view file :
       {"bin/tensortapd", "bin/tensortap-link", "lib/libtensortap.so", "lib/libtensortap_ascend.so",
        "lib/libtensortap_preload.so", "_doctor/__init__.py"}) {
    const fs::path path = package / file;
    if (access(path.c_str(), file.starts_with("bin/") ? X_OK : R_OK) != 0) {
      return {"tensortap", Verdict::kFailed,
              path.string() + " is missing, or you lack permission to use it",
              "Reinstall tensortap with pip."};
    }
  }
  return {"tensortap", Verdict::kOk, absl::StrCat(kVersion, " in ", package.string())};
}

int RunChecks(const DoctorFlags& flags) {
  const absl::StatusOr<std::set<std::string>> named = NamedGroups(flags);
  if (!named.ok()) return Fail(named.status());
  if (!std::isfinite(flags.timeout) || flags.timeout <= 0) {
    return FailUsage("--timeout is ", flags.timeout, ". Give a number of seconds above 0.");
  }
  const fs::path package = PackageFolder();
  const ProbeSettings settings = {.package = package,
                                  .python = flags.python.empty() ? DefaultPython() : flags.python,
                                  .timeout_seconds = flags.timeout,
                                  .uses_devices = !flags.no_devices};

  std::vector<Finding> findings;
  const FindingSink report = [&](Finding finding) {
    if (finding.verdict == Verdict::kAbsent && named->contains(finding.check)) {
      finding.verdict = Verdict::kFailed;
    }
    // An optional part that is not installed needs no remedy.
    if (finding.verdict == Verdict::kAbsent) finding.remedy.clear();
    if (!flags.json) std::cout << FormatFinding(finding) << std::flush;
    findings.push_back(std::move(finding));
  };
  report(CheckFiles(package));
  for (const std::string_view group : kGroups) {
    if (!named->empty() && !named->contains(std::string(group))) continue;
    if (group == "daemon") {
      CheckDaemon(package, report);
      continue;
    }
    RunProbe(group, settings, report);
    // A process records at one level, so level L2 needs a process of its own.
    if (findings.back().check == "npu-dump") RunProbe("npu_kernels", settings, report);
    // The remaining groups need Python, so they would all fail for the same reason.
    if (findings.back().check == "python" && findings.back().verdict == Verdict::kFailed) break;
  }

  const auto failures = std::ranges::count(findings, Verdict::kFailed, &Finding::verdict);
  const auto warnings = std::ranges::count(findings, Verdict::kWarning, &Finding::verdict);
  std::cout << (flags.json ? FindingsAsJson(findings, failures == 0)
                           : absl::StrCat("\n", Counted(failures, "failure"), ", ",
                                          Counted(warnings, "warning"), ".\n"));
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

Command DoctorCommand() {
  const auto flags = std::make_shared<DoctorFlags>();
  return {
      .name = "doctor",
      .help = "Check that this machine can make a dump, and say how to fix each problem",
      .arguments =
          {{.name = "--only",
            .help = absl::StrCat(
                "Run only these groups of checks, and fail if one of them is not installed: ",
                absl::StrJoin(kGroups, ", ")),
            .value = &flags->only,
            .value_name = "GROUPS"},
           {.name = "--python",
            .help = "The Python that runs your training. Default: the one that tensortap is "
                    "installed in",
            .value = &flags->python,
            .value_name = "PROGRAM"},
           {.name = "--no-devices",
            .help = "Run nothing on a GPU or NPU. Use this while a job is using the devices",
            .value = &flags->no_devices},
           {.name = "--timeout",
            .help =
                "The time limit for checking CANN, and for checking each framework. Default: 120",
            .value = &flags->timeout,
            .value_name = "SECONDS"},
           {.name = "--json", .help = "Print the results as JSON", .value = &flags->json}},
      .run = [flags] { return RunChecks(*flags); }};
}

}  // namespace tensortap
