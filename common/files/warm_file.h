// A WarmFile is a nameless file of zeros that grows while a step runs, and that one of the step's
// files later overwrites. Getting fresh pages is most of what writing costs, and this way the
// trainer doesn't wait for that.
//
// Failure: the class only saves time. After any failure, such as a file system without O_TMPFILE,
// it does nothing more.
#pragma once

#include <cstdint>
#include <string>

#include "common/files/folder.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

class WarmFile {
 public:
  // Grows the file towards `bytes`, by a bounded amount in each call.
  void GrowTowards(const Folder& folder, std::uint64_t bytes);

  // Gives the file that name and returns it, and starts a new one. The result is invalid if there
  // is no file yet, or if the name is taken.
  UniqueFd TakeAs(const Folder& folder, const std::string& name);

  // Frees the file's disk space, and never grows again.
  void GiveUp();

 private:
  UniqueFd file_;
  std::uint64_t size_ = 0;
  bool has_given_up_ = false;
};

}  // namespace tensortap
