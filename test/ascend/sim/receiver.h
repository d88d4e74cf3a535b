// The runtime's queue of files, and the thread that hands them to the callback in chunks.

#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "test/ascend/sim/byte_stream.h"
#include "test/ascend/sim/control.h"

namespace aclsim {

struct OutgoingFile {
  std::string name;
  std::string root;  // Nothing is written to disk outside it, whatever the name.
  ByteStream bytes;
  bool in_one_chunk = false;
  bool omit_last_chunk = false;
};

struct DeliverySettings {
  uint64_t chunk_bytes = uint64_t{128} << 20;
  size_t interleave = 1;         // Delivery waits for this many files, and takes them in turn.
  bool hold = false;             // Nothing is delivered but by Drain and Stop.
  bool memory_is_short = false;  // Over 85% of the host's is in use, so the queue can be full.
  SimRegistration* registration = nullptr;
};

struct DeliveryCounts {
  uint64_t chunks = 0;
  uint64_t bytes = 0;
  uint64_t callback_failures = 0;
  uint64_t write_failures = 0;
  double callback_seconds = 0;  // Of the thread's CPU time.
};

// A chunk is made only as it is delivered, so a queued file costs little.
//
// Threading: one caller at a time. It is never destroyed, as a process may exit in mid-delivery.
class Receiver {
 public:
  static bool IsDeliveryThread();

  void Configure(const DeliverySettings& settings);
  // Starts a new thread, after stopping one that is left over.
  void Start();
  // Waits while the queue is full, as the device does.
  void Push(OutgoingFile file);
  // Both return once all that was queued is delivered.
  void Drain();
  void Stop();

  DeliveryCounts counts();
  // How many files found the queue full.
  [[nodiscard]] uint64_t queue_waits() const { return queue_waits_; }

 private:
  bool has_thread() const;
  void Run();
  size_t NextFile();
  // Returns whether the file is finished.
  bool DeliverChunk(OutgoingFile& file, std::unique_lock<std::mutex>& lock);

  std::unique_ptr<std::thread> thread_;
  pid_t thread_process_ = 0;
  uint64_t queue_waits_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  DeliverySettings settings_;
  DeliveryCounts counts_;
  std::deque<std::unique_ptr<OutgoingFile>> files_;
  bool draining_ = false;
  bool stopping_ = false;

  // The thread's own.
  size_t turn_ = 0;
  std::vector<char> chunk_;
};

}  // namespace aclsim
