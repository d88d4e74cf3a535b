#ifndef TENSORTAP_HOOKS_ASCEND_TEXT_FILE_H_
#define TENSORTAP_HOOKS_ASCEND_TEXT_FILE_H_

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "common/libc/unique_fd.h"

namespace tensortap::ascend {

// The first MiB of a config, to search for a word. Empty if it can't be read; a pipe is left alone.
inline std::string GlanceAt(const char* path) {
  const UniqueFd file(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(std::size_t{1} << 20, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace tensortap::ascend

#endif  // TENSORTAP_HOOKS_ASCEND_TEXT_FILE_H_
