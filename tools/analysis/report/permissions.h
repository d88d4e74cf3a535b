// Keeps what a command writes from being readable by anyone who can't read what it was made from.
// tools/python/tensortap/_tools/permissions.py has the same rules, for the Python commands.
//
// Threading: the umask is the process's, so no other thread may create files meanwhile.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <initializer_list>
#include <string>
#include <vector>

#include "tools/analysis/dumps/run.h"

namespace tensortap::analysis {

mode_t CurrentUmask();

// Returns the files and folders that reading the runs opens. Some may not exist.
std::vector<std::string> PathsOf(std::initializer_list<const Run*> runs);

// While it exists, narrows the umask so that new files in `folder` are no more readable than
// `sources`. `folder` need not exist.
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
