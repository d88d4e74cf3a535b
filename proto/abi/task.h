// The tasks and levels as a trainer sees them, and the questions that code may ask about a task.
//
// The numbers are those of the public C API, which client/session_api.cc checks at compile time.
// common/config/tasks.h maps a config's tasks and levels to these. Never compare two tasks with <
// or >. Add a named predicate here instead.
#pragma once

#include <cstdint>

namespace tensortap {

// The flight recorder is not listed, because it runs in the daemon: its trainer sees kStatistics.
enum class Task : std::uint8_t {
  kStatistics = 0,
  kTensor = 1,
  kStructure = 2,
  kOverflowCheck = 3,
  kPerturbation = 4,
  kGradientProbe = 5,
  kMonitor = 6,
};

// A level says which calls are recorded.
enum class Level : std::uint8_t {
  kModules = 0,
  kApis = 1,
  kMix = 2,      // Both module calls and API calls are recorded.
  kDebug = 3,    // No call is recorded. Only save() and the training checks send values.
  kKernels = 4,  // The device's runtime records its kernels.
  kState = 5,    // No call is recorded, only the training state that every level has.
};

constexpr bool IsTrainingCheck(Task task) {
  return task == Task::kPerturbation || task == Task::kGradientProbe || task == Task::kMonitor;
}

// Returns whether the task writes dump.json. The other tasks write only files of their own.
constexpr bool WritesDump(Task task) {
  return task != Task::kGradientProbe && task != Task::kMonitor;
}

// Returns the task whose rules decide what is recorded of each call, and which dump.json names.
constexpr Task RecordingTask(Task task) { return IsTrainingCheck(task) ? Task::kStatistics : task; }

}  // namespace tensortap
