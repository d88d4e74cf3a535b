#include "common/files/warm_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/file_io.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kBlock = std::uint64_t{32} << 10;
constexpr std::uint64_t kMaxGrowth = 16 * kBlock;
// In a long step the zeros reach the disk, so this bounds what is written twice.
constexpr std::uint64_t kMaxBytes = std::uint64_t{32} << 20;

}  // namespace

void WarmFile::GrowTowards(const Folder& folder, std::uint64_t bytes) {
  static const auto* const kZeros = new std::string(kMaxGrowth, '\0');
  const std::uint64_t target = std::min({bytes, kMaxBytes, size_ + kMaxGrowth}) / kBlock * kBlock;
  if (has_given_up_ || target <= size_) return;
  if (!file_.valid()) file_ = folder.OpenFile(".", O_WRONLY | O_TMPFILE).value_or(UniqueFd());
  const std::string_view zeros = std::string_view(*kZeros).substr(0, target - size_);
  if (!file_.valid() || WriteAt(file_.get(), size_, zeros) != 0) GiveUp();
  size_ = target;
}

UniqueFd WarmFile::TakeAs(const Folder& folder, const std::string& name) {
  if (!file_.valid()) return {};
  const std::string path = absl::StrCat("/proc/self/fd/", file_.get());
  if (linkat(AT_FDCWD, path.c_str(), folder.fd(), name.c_str(), AT_SYMLINK_FOLLOW) != 0) GiveUp();
  size_ = 0;
  return std::exchange(file_, {});
}

void WarmFile::GiveUp() {
  has_given_up_ = true;
  file_ = {};
}

}  // namespace tensortap
