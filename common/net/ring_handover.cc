#include "common/net/ring_handover.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace tensortap {
namespace {

using Descriptors = std::array<int, 2>;

// A message of one byte, with room for `count` descriptors. It points into itself, so it can't
// move.
class DescriptorMessage {
 public:
  explicit DescriptorMessage(std::size_t count) {
    header_.msg_iov = &body_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(count * sizeof(int));
  }
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;
  ~DescriptorMessage() = default;

  msghdr* header() { return &header_; }

 private:
  char byte_ = 0;
  iovec body_{.iov_base = &byte_, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control_{};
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

absl::Status HungUp() {
  return absl::UnavailableError(
      "The connection closed while the shared memory was being handed over.");
}

}  // namespace

absl::StatusOr<RingToken> OfferRing(int connection, int ring, Deadline deadline, int replay_log) {
  const Descriptors descriptors = {ring, replay_log};
  const std::size_t count = replay_log < 0 ? 1 : 2;
  DescriptorMessage message(count);
  cmsghdr* control = CMSG_FIRSTHDR(message.header());
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(count * sizeof(int));
  std::memcpy(CMSG_DATA(control), descriptors.data(), count * sizeof(int));
  if (sendmsg(connection, message.header(), MSG_NOSIGNAL) != 1) {
    if (errno == EPIPE || errno == ECONNRESET) return HungUp();
    return absl::ErrnoToStatus(errno, "Can't send the shared memory to the daemon");
  }
  if (!AwaitReadable(connection, deadline)) {
    return absl::DeadlineExceededError("The daemon did not accept the shared memory in time.");
  }
  RingToken token = 0;
  if (recv(connection, &token, sizeof(token), 0) != sizeof(token)) return HungUp();
  return token;
}

absl::StatusOr<OfferedRing> ReceiveRing(int connection) {
  Descriptors descriptors = {-1, -1};
  DescriptorMessage message(descriptors.size());
  if (recvmsg(connection, message.header(), MSG_CMSG_CLOEXEC | MSG_DONTWAIT) != 1) return HungUp();
  const cmsghdr* control = CMSG_FIRSTHDR(message.header());
  if (control == nullptr || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS ||
      control->cmsg_len < CMSG_LEN(sizeof(int))) {
    return absl::InvalidArgumentError(
        "The trainer sent no shared memory, or the daemon has too many open files to take it.");
  }
  std::memcpy(descriptors.data(), CMSG_DATA(control), control->cmsg_len - CMSG_LEN(0));
  return OfferedRing{.ring = UniqueFd(descriptors[0]), .replay_log = UniqueFd(descriptors[1])};
}

absl::Status SendRingToken(int connection, RingToken token) {
  const ssize_t sent = send(connection, &token, sizeof(token), MSG_NOSIGNAL | MSG_DONTWAIT);
  return sent == sizeof(token) ? absl::OkStatus() : HungUp();
}

}  // namespace tensortap
