#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "common/libc/unique_fd.h"

namespace tensortap::ascend {

// Returns the first MiB of a config, for searching. The result is empty if the file can't be read.
// A pipe is not read, so its contents are left for the real reader.
inline std::string ReadFileStart(const char* path) {
  const UniqueFd file(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(std::size_t{1} << 20, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace tensortap::ascend
