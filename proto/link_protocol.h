// How a producer starts its link, the child process that speaks gRPC for it:
//
//   tensortap-link --framework NAME [--config PATH] [--overrides JSON] [--idle] [--monitor]
//
// with the ring's memfd as kLinkRingFd and one end of a stream socket pair as kLinkControlFd.
// `--overrides` is an object whose members replace the top-level keys of the config. With `--idle`,
// nothing is recorded until the job is switched on. With `--monitor`, the config is a monitor's.
//
// The link answers once, with a LinkReply and its text. After that it prints the daemon's notices
// to standard error until the producer shuts the socket or dies. It exits when the daemon has
// written that producer's last files, which closes its own end.
#ifndef TENSORTAP_PROTO_LINK_PROTOCOL_H_
#define TENSORTAP_PROTO_LINK_PROTOCOL_H_

#include <cstdint>

namespace tensortap {

inline constexpr int kLinkRingFd = 3;
inline constexpr int kLinkControlFd = 4;
inline constexpr std::uint32_t kMaxLinkReplyBytes = 64 << 10;

enum class LinkOutcome : std::uint32_t {
  kAttached = 0,     // The gate is published. The text holds warnings, one a line.
  kRefused = 1,      // The config or its dump_path is bad. The text gives key, value and remedy.
  kUnavailable = 2,  // The config is good but no daemon serves it. The text says why.
};

struct LinkReply {
  LinkOutcome outcome;
  std::uint32_t text_bytes;
};

}  // namespace tensortap

#endif  // TENSORTAP_PROTO_LINK_PROTOCOL_H_
