// A window is one span in which the runtime dumps for us, from aclmdlInitDump to
// aclmdlFinalizeDump.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hooks/ascend/acl.h"
#include "hooks/ascend/dump_config.h"

namespace tensortap::ascend {

// A problem says why a dump is missing, and what to do about that.
struct Problem {
  std::string sentence;
  bool ends_at_acl_init = false;  // Nothing has run yet, so nothing is lost if aclInit follows.
};

Problem HostIsDumping();
Problem CallFailed(std::string_view function, int error);

class Window {
 public:
  // Returns null while the window is closed.
  [[nodiscard]] const DumpConfig* config() const { return config_ ? &*config_ : nullptr; }
  [[nodiscard]] bool is_overdue() const { return is_overdue_; }

  // The callback must be registered. After a problem, the window is closed and the runtime
  // unchanged.
  std::optional<Problem> Open(const Acl& acl, const DumpConfig& config);
  // Returns once the runtime has delivered what it had. While the program captures a graph, the
  // window stays open and becomes overdue.
  std::vector<Problem> Close();

 private:
  std::optional<Problem> Arm(const DumpConfig& config);
  std::optional<Problem> RemoveFolder();

  Acl acl_;
  std::optional<DumpConfig> config_;
  bool is_overdue_ = false;
  // This folder holds acl.json, and is the dump_path that the runtime requires.
  std::string folder_;
};

}  // namespace tensortap::ascend
