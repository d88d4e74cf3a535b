#include "common/formats/manifest/manifest_amendment.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/file_io.h"
#include "common/files/atomic_file.h"
#include "common/formats/json/json_text.h"

namespace tensortap {
namespace {

// As ManifestDraft::Format writes them. No JSON string has a line break, so these match only keys.
constexpr std::string_view kComplete = "\n \"complete\": true";
constexpr std::string_view kNothingMissing = "\n \"missing\": []";
constexpr off_t kMaxManifestBytes = off_t{256} << 20;

}  // namespace

absl::Status MarkIncomplete(const Folder& step, const Gap& gap) {
  const absl::StatusOr<UniqueFd> old = step.OpenFile(kManifestName, O_RDONLY);
  if (!old.ok()) return absl::IsNotFound(old.status()) ? absl::OkStatus() : old.status();
  struct stat info{};
  if (fstat(old->get(), &info) != 0) return step.Error(errno, "read", kManifestName);
  if (info.st_size > kMaxManifestBytes) return step.Error(EFBIG, "read", kManifestName);
  std::string text(info.st_size, '\0');
  if (const int error = ReadAt(old->get(), 0, text); error != 0) {
    return step.Error(error, "read", kManifestName);
  }
  if (!absl::StrContains(text, kComplete)) return absl::OkStatus();

  const std::string missing = absl::StrCat("\n \"missing\": [\n  {\"reason\": ", Quoted(gap.reason),
                                           ", \"detail\": ", Quoted(gap.detail), "}\n ]");
  AtomicFile file(step, kManifestName);
  file.Append(absl::StrReplaceAll(
      text, {{kComplete, "\n \"complete\": false"}, {kNothingMissing, missing}}));
  RetiredFiles retired;
  const absl::Status status = file.Finish();
  return status.ok() ? file.Publish(retired) : status;
}

}  // namespace tensortap
