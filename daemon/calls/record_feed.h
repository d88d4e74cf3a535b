// Passes records, as they are written, to whoever is tailing them.
//
// Threading: every method may be called from any thread. Offer never waits for a reader.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "proto/abi/records.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

// Where a step's records come from.
struct RecordSource {
  std::string job;
  std::int32_t rank = kNoRank;
  std::int64_t step = 0;
};

class RecordFeed {
 public:
  class Reader {
   public:
    // `feed` must outlive the reader.
    Reader(RecordFeed& feed, v1::TailRequest request);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

    // Returns the records that have gathered, or an empty event if none comes within `timeout`.
    v1::TailEvent Take(std::chrono::milliseconds timeout);

   private:
    friend class RecordFeed;

    [[nodiscard]] bool Wants(const RecordSource& source, std::string_view name,
                             bool is_non_finite) const;

    RecordFeed& feed_;
    const v1::TailRequest request_;
    v1::TailEvent waiting_;  // The feed's mutex guards this member and the next.
    std::size_t waiting_bytes_ = 0;
  };

  [[nodiscard]] bool has_readers() const { return has_readers_.load(std::memory_order_relaxed); }

  // `name` and `value` are JSON.
  void Offer(const RecordSource& source, std::string_view name, std::string_view value,
             bool is_non_finite);

 private:
  std::atomic<bool> has_readers_ = false;
  std::mutex mutex_;
  std::condition_variable offered_;
  std::vector<Reader*> readers_;
};

}  // namespace tensortap
