#include "tools/cli/ui/progress.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <string>

#include "absl/strings/str_format.h"

namespace tensortap {
namespace {

constexpr std::uint64_t kManyFiles = 1000;
constexpr std::uint64_t kManyBytes = 1'000'000'000;
constexpr std::chrono::seconds kQuietPeriod(2);
constexpr std::chrono::milliseconds kRedrawInterval(200);
// Opening a file takes about as long as decoding this much.
constexpr std::uint64_t kBytesPerFile = 100'000;

}  // namespace

Progress::Progress(std::uint64_t files, std::uint64_t bytes)
    : files_(files),
      bytes_(bytes),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      next_showing_(files >= kManyFiles || bytes >= kManyBytes ? start_ : start_ + kQuietPeriod) {}

void Progress::FinishFile(std::uint64_t bytes) {
  ++files_done_;
  Listener()(bytes);
}

std::function<void(std::uint64_t)> Progress::Listener() {
  return [this](std::uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    bytes_done_ = std::min(bytes_done_ + bytes, bytes_);
    Show();
  };
}

void Progress::Show() {
  const Clock::time_point now = Clock::now();
  if (now < next_showing_) return;
  const auto percent =
      static_cast<int>(100 * (bytes_done_ + (files_done_ * kBytesPerFile)) /
                       std::max<std::uint64_t>(bytes_ + (files_ * kBytesPerFile), 1));
  if (!on_terminal_ && percent / 10 == tenths_shown_) return;
  tenths_shown_ = percent / 10;
  const std::string files =
      files_ == 0 ? "" : absl::StrFormat("%d of %d files, ", files_done_, files_);
  const std::string line = absl::StrFormat(
      "tensortap: %d%%, %s%d of %d MB, %d s", percent, files, bytes_done_ / 1'000'000,
      bytes_ / 1'000'000, std::chrono::duration_cast<std::chrono::seconds>(now - start_).count());
  std::cerr << (on_terminal_ ? "\r" + line + "\x1b[K" : line + "\n");
  if (on_terminal_) next_showing_ = now + kRedrawInterval;
  is_drawn_ = on_terminal_;
}

void Progress::Clear() {
  if (is_drawn_) std::cerr << "\r\x1b[K";
  is_drawn_ = false;
}

}  // namespace tensortap
