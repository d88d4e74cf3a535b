#include "client/config_change.h"

#include <cstdint>

#include "proto/abi/change_request.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

// The link's death wakes nobody, so the trainer looks for it this often.
constexpr std::chrono::milliseconds kLinkPoll(100);

}  // namespace

ChangeAnswer AskForChange(const RingWriter& ring, LinkProcess& link, WantedChange change,
                          std::chrono::milliseconds timeout) {
  constexpr char kNoAnswer[] = "The daemon is not responding. See `tensortap status`.";
  if (change.dump_path.size() >= kMaxDumpPathBytes) {
    return {.message = "The dump path is over the limit of 4095 bytes. Shorten it."};
  }
  ChangeRequest& request = ChangeRequestOf(ring.header());
  const std::uint32_t last = request.asked.load();
  if (request.answered.load() != last || ring.stalled()) return {.message = kNoAnswer};
  request.rereads_file = change.rereads_file;
  request.dump_path.used_bytes = change.dump_path.copy(request.dump_path.text, kMaxDumpPathBytes);
  request.asked.store(last + 1);
  FutexWakeAll(request.asked);

  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (request.answered.load() == last) {
    if (ring.abandoned() || link.HasEnded() || std::chrono::steady_clock::now() > deadline) {
      return {.message = kNoAnswer};
    }
    FutexWait(request.answered, last, kLinkPoll);
  }
  return {.is_made = !request.is_refused, .message = std::string(request.message.view())};
}

}  // namespace tensortap
