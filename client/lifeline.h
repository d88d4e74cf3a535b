// Holds the producer's end of the lifeline (proto/abi/link_protocol.h), by which a producer and its
// link each learn that the other has gone.
//
// Ownership: holds two mappings, which a forked child does not inherit, and no descriptor.
// Threading: one caller at a time.
#pragma once

#include <chrono>

#include "common/libc/unique_fd.h"
#include "proto/abi/link_protocol.h"

namespace tensortap {

class Lifeline {
 public:
  Lifeline() = default;
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  ~Lifeline();

  // Returns the link's end, which is invalid on failure, with errno set. Call it once, while no
  // thread can fork.
  UniqueFd Create();

  // Tells the link that the producer has gone.
  void Release();

  // Returns whether the link has ended, or ends within `timeout`. Call it only once the link has
  // answered.
  bool AwaitLinksEnd(std::chrono::milliseconds timeout);

 private:
  void* lock_holder_ = nullptr;   // This mapping keeps the file locked.
  LifelinePage* page_ = nullptr;  // This is null once the link is known to have ended.
};

}  // namespace tensortap
