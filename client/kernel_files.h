// Passes the chunks of Ascend's kernel dump to the ring, and remembers which files are open.
//
// Threading: one caller at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "client/ring/ring_writer.h"

namespace tensortap {

struct KernelChunk {
  std::string_view file_name;
  Bytes bytes;
  std::int64_t offset;  // A negative offset appends.
  bool is_last;
};

class KernelFiles {
 public:
  // Returns false if the chunk was dropped. A file with a hole is of no use, so its later chunks
  // are then dropped too.
  bool Send(const KernelChunk& chunk, RingWriter& ring);

 private:
  struct File {
    std::uint64_t id;
    std::uint64_t size = 0;
    // The daemon has been told that the file has ended, or never heard of it.
    bool has_ended = false;
  };

  File Begin(std::string_view name, RingWriter& ring);
  static bool Append(File& file, const KernelChunk& chunk, RingWriter& ring);
  static void End(File& file, KernelFileOutcome outcome, RingWriter& ring);
  void AbandonOldest(RingWriter& ring);

  std::map<std::string, File, std::less<>> open_;
  std::uint64_t last_id_ = 0;
};

}  // namespace tensortap
