// Shows the progress of a long pass over files on standard error. A short pass prints nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>

namespace tensortap {

class Progress {
 public:
  Progress(std::uint64_t files, std::uint64_t bytes);
  // This is for work that is counted only in bytes, which Listener receives.
  explicit Progress(std::uint64_t bytes) : Progress(0, bytes) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Clear(); }

  void FinishFile(std::uint64_t bytes);
  // Returns a function that counts bytes as done. Several threads may call it at once.
  std::function<void(std::uint64_t)> Listener();

  // On a terminal, redraws one line a few times a second. Otherwise prints a line at every 10%.
  void Show();
  // Erases the progress line. Call this before printing anything else.
  void Clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  const std::uint64_t files_;
  const std::uint64_t bytes_;
  const bool on_terminal_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point next_showing_;
  std::uint64_t files_done_ = 0;
  std::uint64_t bytes_done_ = 0;
  int tenths_shown_ = 0;
  bool is_drawn_ = false;
};

}  // namespace tensortap
