// The one table of tasks and the one table of levels. Each row joins a value of config.proto to the
// word that users write and to the value that a trainer sees in its gate.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "proto/abi/task.h"
#include "proto/config.pb.h"

namespace tensortap {

struct TaskRow {
  v1::Config::Task task;
  std::string_view name;
  Task in_gate;
};

// The first row is the default.
inline constexpr auto kTasks = std::to_array<TaskRow>({
    {v1::Config::TASK_STATISTICS, "statistics", Task::kStatistics},
    {v1::Config::TASK_TENSOR, "tensor", Task::kTensor},
    {v1::Config::TASK_STRUCTURE, "structure", Task::kStructure},
    {v1::Config::TASK_OVERFLOW_CHECK, "overflow_check", Task::kOverflowCheck},
    {v1::Config::TASK_NAN_CHECK, "nan_check", Task::kStatistics},
    {v1::Config::TASK_FLIGHT, "flight", Task::kStatistics},
    {v1::Config::TASK_FREE_BENCHMARK, "free_benchmark", Task::kPerturbation},
    {v1::Config::TASK_GRAD_PROBE, "grad_probe", Task::kGradientProbe},
    {v1::Config::TASK_MONITOR, "monitor", Task::kMonitor},
});
static_assert(kTasks.size() == v1::Config::Task_ARRAYSIZE, "Each task needs a row.");

struct LevelRow {
  v1::Config::Level level;
  std::string_view name;
  Level in_gate;
};

// The first row is the default.
inline constexpr auto kLevels = std::to_array<LevelRow>({
    {v1::Config::LEVEL_L1, "L1", Level::kApis},
    {v1::Config::LEVEL_L0, "L0", Level::kModules},
    {v1::Config::LEVEL_MIX, "mix", Level::kMix},
    {v1::Config::LEVEL_DEBUG, "debug", Level::kDebug},
    {v1::Config::LEVEL_L2, "L2", Level::kKernels},
    {v1::Config::LEVEL_STATE, "state", Level::kState},
});
static_assert(kLevels.size() == v1::Config::Level_ARRAYSIZE, "Each level needs a row.");

// Returns the first row whose `column` equals `value`. A value from a newer release has no row, and
// gets the default row with the name "unknown".
template <typename Row, std::size_t kRows, typename Value>
constexpr Row FindRow(const std::array<Row, kRows>& rows, Value Row::* column, Value value) {
  const auto found = std::ranges::find(rows, value, column);
  if (found != rows.end()) return *found;
  Row unknown = rows.front();
  unknown.name = "unknown";
  return unknown;
}

// These return the word that a config uses.
constexpr std::string_view TaskName(v1::Config::Task task) {
  return FindRow(kTasks, &TaskRow::task, task).name;
}
constexpr std::string_view TaskName(Task task) {
  return FindRow(kTasks, &TaskRow::in_gate, task).name;
}
constexpr std::string_view LevelName(v1::Config::Level level) {
  return FindRow(kLevels, &LevelRow::level, level).name;
}
constexpr std::string_view LevelName(Level level) {
  return FindRow(kLevels, &LevelRow::in_gate, level).name;
}

// Returns whether the level records the calls of modules or APIs.
constexpr bool RecordsCalls(v1::Config::Level level) {
  return level == v1::Config::LEVEL_L0 || level == v1::Config::LEVEL_L1 ||
         level == v1::Config::LEVEL_MIX;
}

constexpr Task GateTask(v1::Config::Task task) {
  return FindRow(kTasks, &TaskRow::task, task).in_gate;
}

// Returns the names that "task" may have in a config.json, with the default first. The monitor is
// left out, because it has a file of its own.
inline std::vector<std::string_view> ConfigTaskNames() {
  std::vector<std::string_view> names;
  for (const TaskRow& row : kTasks) {
    if (row.task != v1::Config::TASK_MONITOR) names.push_back(row.name);
  }
  return names;
}

}  // namespace tensortap
