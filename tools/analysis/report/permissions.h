// Keeps what a command writes from being readable by anyone who can't read what it was made from.
// tools/python/tensortap/_tools/permissions.py has the same rules, for the Python commands.
//
// Threading: the umask is the process's, so no other thread may create files meanwhile.
#ifndef TENSORTAP_TOOLS_ANALYSIS_REPORT_PERMISSIONS_H_
#define TENSORTAP_TOOLS_ANALYSIS_REPORT_PERMISSIONS_H_

#include <sys/types.h>

#include <filesystem>
#include <initializer_list>
#include <string>
#include <vector>

#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

mode_t CurrentUmask();

// The files and folders that reading the runs takes. Some may not exist.
std::vector<std::string> PathsOf(std::initializer_list<const Run*> runs);

// Adds to the umask, while it lives, what files in `folder` must lack. `folder` need not exist.
class NarrowedUmask {
 public:
  NarrowedUmask(const std::vector<std::string>& sources, const std::filesystem::path& folder);
  NarrowedUmask(const NarrowedUmask&) = delete;
  NarrowedUmask& operator=(const NarrowedUmask&) = delete;
  ~NarrowedUmask();

 private:
  mode_t before_;
};

}  // namespace tensortap::analysis

#endif  // TENSORTAP_TOOLS_ANALYSIS_REPORT_PERMISSIONS_H_
