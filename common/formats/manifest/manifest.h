// Writes manifest.json, which says whether a rank's folder is complete and, if not, what is missing
// and why.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/formats/journal/stitcher.h"

namespace tensortap {

inline constexpr char kManifestName[] = "manifest.json";
inline constexpr int kManifestFormatVersion = 2;

struct Gap {
  std::string_view reason;  // The reason is one of the kGap constants below.
  std::string detail;
  std::uint64_t count = 0;  // The count is 0 if there is nothing to count.
  std::vector<std::string> examples = {};
};

inline constexpr std::string_view kGapInProgress = "in_progress";
inline constexpr std::string_view kGapCutShort = "cut_short";
inline constexpr std::string_view kGapDroppedRecords = "dropped_records";
inline constexpr std::string_view kGapDeviceStatistics = "device_statistics_lost";
inline constexpr std::string_view kGapTensorFiles = "tensor_files_missing";
inline constexpr std::string_view kGapWriteError = "write_error";
inline constexpr std::string_view kGapOverLimit = "over_limit";
inline constexpr std::string_view kGapKernelError = "kernel_error";
inline constexpr std::string_view kGapNotRecorded = "not_recorded";
inline constexpr std::string_view kGapDaemonDied = "daemon_died";
inline constexpr std::string_view kGapOverBudget = "over_budget";

std::string GapToJson(const Gap& gap);

struct UnseenWork {
  std::string what;
  std::string where;  // This is empty if the place is unknown.
  std::uint64_t count = 0;
};

struct UnmatchedFilter {
  std::string key;
  std::string entry;
  std::vector<std::string> nearest;
};

// Says how much the task overflow_check examined, since the records that it drops leave no trace.
struct OverflowCheck {
  std::uint64_t calls_checked = 0;
  bool reached_limit = false;  // Recording ended in this step, at `overflow_nums`.
};

struct Manifest {
  std::string job;
  std::optional<std::int32_t> rank;
  std::int32_t world_size = 1;
  std::int64_t step = 0;
  // This is the last step for which this process made a folder.
  std::optional<std::int64_t> previous_step;
  std::string filters = "{}";  // This JSON object says what the config leaves out.
  std::optional<OverflowCheck> overflow_check;
  std::vector<Gap> missing;
  std::vector<UnseenWork> unseen;
  std::vector<UnmatchedFilter> unmatched_filters;
  // These earlier steps may have no manifest to say that they are missing.
  std::vector<std::int64_t> unwritten_steps;
  // This JSON object says why the flight recorder wrote the step. It is empty for other tasks.
  std::string flight;
  bool step_is_over = false;  // No more records can arrive for the step.
};

// Holds a manifest's fields as JSON texts, which is how the journal stores them.
class ManifestDraft {
 public:
  explicit ManifestDraft(const Manifest& manifest);

  // The stored form has one JSON text a line, each after a letter that names its field. FromLines
  // returns nothing if a required field is missing.
  static std::optional<ManifestDraft> FromLines(std::string_view lines);
  [[nodiscard]] std::string ToLines() const;

  void AddGap(const Gap& gap);
  void RemoveGaps(std::string_view reason);
  [[nodiscard]] bool is_complete() const { return missing_.empty(); }

  // Returns the text of manifest.json.
  [[nodiscard]] std::string Format(const StitchedFiles& stitched) const;

 private:
  ManifestDraft() = default;

  std::string job_;
  std::string rank_;
  std::string step_;
  std::string unwritten_steps_;
  std::string flight_;
  std::vector<std::pair<std::string, std::string>>
      coverage_;  // Whole members. A journal of the first release has none.
  std::vector<std::string> missing_;
  std::vector<std::string> unseen_;
  std::vector<std::string> unmatched_filters_;
};

}  // namespace tensortap
