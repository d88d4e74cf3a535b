// Tells on standard error how far a long pass over files has come, and is silent for a short one.
#ifndef TENSORTAP_TOOLS_CLI_UI_PROGRESS_H_
#define TENSORTAP_TOOLS_CLI_UI_PROGRESS_H_

#include <chrono>
#include <cstdint>

namespace tensortap {

class Progress {
 public:
  Progress(std::uint64_t files, std::uint64_t bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Clear(); }

  void FinishFile(std::uint64_t bytes);
  // For work that is counted in bytes alone, with 0 files.
  void Advance(std::uint64_t bytes);

  // On a terminal, redraws one line, a few times a second. Elsewhere, adds a line for each tenth.
  void Show();
  // Call it before printing anything else.
  void Clear();

 private:
  using Clock = std::chrono::steady_clock;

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

#endif  // TENSORTAP_TOOLS_CLI_UI_PROGRESS_H_
