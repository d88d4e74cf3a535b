// The notices on their way to one link, so that a link that doesn't read holds up nobody.
//
// Threading: every method may be called from any thread. Only Take blocks.
#ifndef TENSORTAP_DAEMON_SERVICE_OUTBOX_H_
#define TENSORTAP_DAEMON_SERVICE_OUTBOX_H_

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

namespace tensortap {

class Outbox {
 public:
  // Beyond this many waiting notices, new ones are only counted.
  static constexpr std::size_t kCapacity = 256;

  void Post(std::string notice);
  void Close();

  // The oldest notice, or nothing once it is closed and empty.
  std::optional<std::string> Take();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> notices_;
  std::size_t left_out_ = 0;
  bool closed_ = false;
};

}  // namespace tensortap

#endif  // TENSORTAP_DAEMON_SERVICE_OUTBOX_H_
