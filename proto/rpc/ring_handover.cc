#include "proto/rpc/ring_handover.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace tensortap {
namespace {

// One byte, and room for one descriptor. It points into itself.
class DescriptorMessage {
 public:
  DescriptorMessage() {
    header_.msg_iov = &body_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(sizeof(int));
  }
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;
  ~DescriptorMessage() = default;

  msghdr* header() { return &header_; }

 private:
  char byte_ = 0;
  iovec body_{.iov_base = &byte_, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr header_{};
};

bool AwaitReadable(int fd, Deadline deadline) {
  pollfd watched{.fd = fd, .events = POLLIN, .revents = 0};
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
    if (left.count() <= 0) return false;
    if (poll(&watched, 1, static_cast<int>(left.count())) > 0) return true;
  }
}

absl::Status HungUp() { return absl::UnavailableError("The ring's socket was closed."); }

}  // namespace

absl::StatusOr<RingToken> OfferRing(int connection, int ring, Deadline deadline) {
  DescriptorMessage message;
  cmsghdr* control = CMSG_FIRSTHDR(message.header());
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(ring));
  std::memcpy(CMSG_DATA(control), &ring, sizeof(ring));
  if (sendmsg(connection, message.header(), MSG_NOSIGNAL) != 1) {
    if (errno == EPIPE || errno == ECONNRESET) return HungUp();
    return absl::ErrnoToStatus(errno, "Can't send the ring");
  }
  if (!AwaitReadable(connection, deadline)) {
    return absl::DeadlineExceededError("The daemon didn't take the ring.");
  }
  RingToken token = 0;
  if (recv(connection, &token, sizeof(token), 0) != sizeof(token)) return HungUp();
  return token;
}

absl::StatusOr<UniqueFd> ReceiveRing(int connection) {
  DescriptorMessage message;
  if (recvmsg(connection, message.header(), MSG_CMSG_CLOEXEC | MSG_DONTWAIT) != 1) return HungUp();
  const cmsghdr* control = CMSG_FIRSTHDR(message.header());
  int ring = -1;
  if (control == nullptr || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS ||
      control->cmsg_len != CMSG_LEN(sizeof(ring))) {
    return absl::InvalidArgumentError("No descriptor came, or there was no room for one.");
  }
  std::memcpy(&ring, CMSG_DATA(control), sizeof(ring));
  return UniqueFd(ring);
}

absl::Status SendRingToken(int connection, RingToken token) {
  const ssize_t sent = send(connection, &token, sizeof(token), MSG_NOSIGNAL | MSG_DONTWAIT);
  return sent == sizeof(token) ? absl::OkStatus() : HungUp();
}

}  // namespace tensortap
