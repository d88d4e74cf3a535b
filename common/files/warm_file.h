// A nameless file of zeros, grown while a step runs, for one of its files to overwrite. Getting
// fresh pages is most of what writing costs, and the trainer then doesn't wait for that.
//
// Failure: it is only a saving. Any failure, such as a filesystem without O_TMPFILE, ends it.
#ifndef TENSORTAP_COMMON_FILES_WARM_FILE_H_
#define TENSORTAP_COMMON_FILES_WARM_FILE_H_

#include <cstdint>
#include <string>

#include "common/files/folder.h"
#include "common/libc/unique_fd.h"

namespace tensortap {

class WarmFile {
 public:
  // Does a bounded amount of work.
  void GrowTowards(const Folder& folder, std::uint64_t bytes);

  // Gives it that name, and begins afresh. Invalid if there is none, or the name is taken.
  UniqueFd TakeAs(const Folder& folder, const std::string& name);

  // Gives its room back for good.
  void GiveUp();

 private:
  UniqueFd file_;
  std::uint64_t size_ = 0;
  bool has_given_up_ = false;
};

}  // namespace tensortap

#endif  // TENSORTAP_COMMON_FILES_WARM_FILE_H_
