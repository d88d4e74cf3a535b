// A file's bytes, which take no more memory for being repeated.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace aclsim {

template <typename Integer>
std::string LittleEndian(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

class ByteStream {
 public:
  void Append(std::string bytes, uint64_t times = 1) {
    const uint64_t length = bytes.size() * times;
    runs_.push_back({std::move(bytes), length});
    left_ += length;
  }

  void Truncate(uint64_t length) { left_ = std::min(left_, length); }

  // Takes the next `count` bytes, which must not be more than are left.
  void Read(char* target, uint64_t count) {
    left_ -= count;
    while (count > 0) {
      while (position_ == runs_[run_].length) {
        ++run_;
        position_ = 0;
      }
      const std::string& bytes = runs_[run_].bytes;
      const size_t copied = bytes.copy(target, count, position_ % bytes.size());
      target += copied;
      count -= copied;
      position_ += copied;
    }
  }

  uint64_t left() const { return left_; }

 private:
  struct Run {
    std::string bytes;
    uint64_t length;
  };

  std::vector<Run> runs_;
  size_t run_ = 0;
  uint64_t position_ = 0;  // In that run.
  uint64_t left_ = 0;
};

}  // namespace aclsim
