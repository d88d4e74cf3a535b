// A trainer starts its link, the process that speaks gRPC for it, with this command:
//
//   tensortap-link --framework NAME [--config PATH] [--overrides JSON] [--idle] [--monitor]
//
// with the ring's memfd as kLinkRingFd, one end of a stream socket pair as kLinkControlFd, and the
// lifeline as kLinkLifelineFd. `--overrides` is an object whose members replace the top-level keys
// of the config. With `--idle`, nothing is recorded until the job is switched on. With `--monitor`,
// the config is a monitor's.
//
// The link answers once on the socket, with a LinkReply and its text. After that it prints the
// daemon's notices to standard error until the producer has gone. It exits when the daemon has
// written that producer's last files. With `--check` it needs no ring: it only reads the config,
// answers and exits.
//
// A script may close any descriptor and use its number again, so after the answer the producer
// holds none. The two watch each other through the lifeline, a memfd that holds a LifelinePage:
//  - The producer locks the file with flock, and keeps that lock alive through a mapping. The lock
//    ends when the producer unmaps the file, calls exec or dies. The link waits for it.
//  - The link locks the page's mutex before it answers, and the kernel frees it when the link ends.
#pragma once

#include <pthread.h>

#include <cstdint>

namespace tensortap {

inline constexpr int kLinkRingFd = 3;
inline constexpr int kLinkControlFd = 4;
inline constexpr int kLinkLifelineFd = 5;
inline constexpr std::uint32_t kMaxLinkReplyBytes = 64 << 10;

enum class LinkOutcome : std::uint32_t {
  kAttached = 0,     // The gate is published. The text holds one warning on each line.
  kRefused = 1,      // The config or its dump_path is bad. The text gives key, value and remedy.
  kUnavailable = 2,  // The config is good but no daemon serves it. The text says why.
};

struct LinkReply {
  LinkOutcome outcome;
  std::uint32_t text_bytes;
};

struct LifelinePage {
  pthread_mutex_t held_by_link;  // The producer makes it robust, and shared between processes.
};

}  // namespace tensortap
