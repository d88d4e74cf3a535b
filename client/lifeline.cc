#include "client/lifeline.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <string>
#include <utility>

namespace tensortap {
namespace {

void* Map(const UniqueFd& file) {
  void* const mapping =
      mmap(nullptr, sizeof(LifelinePage), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, sizeof(LifelinePage), MADV_DONTFORK);
  return mapping;
}

void Unmap(void* mapping) {
  if (mapping != nullptr) munmap(mapping, sizeof(LifelinePage));
}

timespec TimeOfDayAfter(std::chrono::milliseconds delay) {
  const auto time = std::chrono::system_clock::now().time_since_epoch() + delay;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {.tv_sec = seconds.count(), .tv_nsec = std::chrono::nanoseconds(time - seconds).count()};
}

}  // namespace

Lifeline::~Lifeline() {
  Release();
  Unmap(page_);
}

UniqueFd Lifeline::Create() {
  const UniqueFd locked(memfd_create("tensortap-lifeline", MFD_CLOEXEC));
  if (!locked.valid() || ftruncate(locked.get(), sizeof(LifelinePage)) != 0 ||
      flock(locked.get(), LOCK_EX) != 0) {
    return {};
  }
  // A duplicate would share the lock, so the file is opened a second time.
  const std::string path = "/proc/self/fd/" + std::to_string(locked.get());
  UniqueFd links_end(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!links_end.valid()) return {};
  lock_holder_ = Map(locked);
  page_ = static_cast<LifelinePage*>(Map(links_end));
  if (lock_holder_ == nullptr || page_ == nullptr) return {};

  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&page_->held_by_link, &attributes);
  pthread_mutexattr_destroy(&attributes);
  return links_end;
}

void Lifeline::Release() { Unmap(std::exchange(lock_holder_, nullptr)); }

bool Lifeline::AwaitLinksEnd(std::chrono::milliseconds timeout) {
  if (page_ == nullptr) return true;
  const timespec deadline = TimeOfDayAfter(timeout);
  const int result = pthread_mutex_timedlock(&page_->held_by_link, &deadline);
  if (result == ETIMEDOUT) return false;
  // glibc keeps a thread's robust mutexes in a list, which must not lead into unmapped memory.
  if (result == 0 || result == EOWNERDEAD) pthread_mutex_unlock(&page_->held_by_link);
  Unmap(std::exchange(page_, nullptr));
  return true;
}

}  // namespace tensortap
