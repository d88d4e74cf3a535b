// Implements the trainer's side of proto/abi/change_request.h.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "client/link_process.h"
#include "client/ring/ring_writer.h"

namespace tensortap {

struct WantedChange {
  std::string_view dump_path;
  bool rereads_file = false;
};

struct ChangeAnswer {
  bool is_made = false;
  std::string message;
};

// Waits up to `timeout` for the answer. While an earlier request is unanswered, it fails at once,
// so a daemon that has stopped delays the trainer only once.
ChangeAnswer AskForChange(const RingWriter& ring, LinkProcess& link, WantedChange change,
                          std::chrono::milliseconds timeout);

}  // namespace tensortap
