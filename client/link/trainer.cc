#include "client/link/trainer.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/user_text.h"
#include "proto/abi/ring_signals.h"

namespace tensortap {
namespace {

constexpr std::size_t kMaxCommandLineBytes = 4096;

// Returns a descriptor that becomes readable when the trainer has gone.
absl::StatusOr<UniqueFd> HoldLifeline() {
  fcntl(kLinkLifelineFd, F_SETFD, FD_CLOEXEC);
  void* const page =
      mmap(nullptr, sizeof(LifelinePage), PROT_READ | PROT_WRITE, MAP_SHARED, kLinkLifelineFd, 0);
  if (page == MAP_FAILED) return absl::ErrnoToStatus(errno, "The link can't map its lifeline");
  UniqueFd departure(eventfd(0, EFD_CLOEXEC));
  if (!departure.valid()) return absl::ErrnoToStatus(errno, "The link can't watch its trainer");
  pthread_mutex_lock(&static_cast<LifelinePage*>(page)->held_by_link);
  std::thread([event = departure.get()] {
    TEMP_FAILURE_RETRY(flock(kLinkLifelineFd, LOCK_SH));
    eventfd_write(event, 1);
  }).detach();
  return departure;
}

}  // namespace

Trainer::Trainer(pid_t pid, RingHeader* header, UniqueFd departure)
    : pid_(pid), header_(header), departure_(std::move(departure)) {}

absl::StatusOr<Trainer> Trainer::FromInheritedDescriptors() {
  // A socket pair remembers who made it, however many forks lie between.
  ucred maker{};
  socklen_t size = sizeof(maker);
  if (getsockopt(kLinkControlFd, SOL_SOCKET, SO_PEERCRED, &maker, &size) != 0) {
    return absl::FailedPreconditionError(
        "The link has no trainer. It is started by tensortap's hooks, not by hand.");
  }
  struct stat ring{};
  if (fstat(kLinkRingFd, &ring) != 0 || ring.st_size < static_cast<off_t>(kRingDataOffset)) {
    return absl::FailedPreconditionError("The link was given no ring.");
  }
  void* header = mmap(nullptr, ring.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, kLinkRingFd, 0);
  if (header == MAP_FAILED) return absl::ErrnoToStatus(errno, "The link can't map the ring");
  absl::StatusOr<UniqueFd> departure = HoldLifeline();
  if (!departure.ok()) return departure.status();
  return Trainer(maker.pid, static_cast<RingHeader*>(header), *std::move(departure));
}

std::vector<std::string> Trainer::CommandLine() const {
  const UniqueFd file(open(absl::StrCat("/proc/", pid_, "/cmdline").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, kMaxCommandLineBytes> bytes{};
  const ssize_t count = read(file.get(), bytes.data(), bytes.size());
  if (count <= 0) return {};
  std::string_view arguments(bytes.data(), static_cast<std::size_t>(count));
  while (arguments.ends_with('\0')) arguments.remove_suffix(1);
  return absl::StrSplit(arguments, absl::ByChar('\0'));
}

void Trainer::Reply(LinkOutcome outcome, std::string_view text) {
  const std::string body = Abbreviated(text, kMaxLinkReplyBytes - std::string_view("...").size());
  const LinkReply reply{.outcome = outcome, .text_bytes = static_cast<std::uint32_t>(body.size())};
  const std::string message =
      std::string(reinterpret_cast<const char*>(&reply), sizeof(reply)) + body;
  for (std::string_view rest = message; !rest.empty();) {
    const ssize_t sent = send(kLinkControlFd, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;  // The trainer has gone.
    if (sent > 0) rest.remove_prefix(static_cast<std::size_t>(sent));
  }
}

bool Trainer::AwaitDeparture(int interruption, std::chrono::milliseconds timeout) const {
  std::array<pollfd, 2> watched = {{{.fd = departure_.get(), .events = POLLIN, .revents = 0},
                                    {.fd = interruption, .events = POLLIN, .revents = 0}}};
  TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), static_cast<int>(timeout.count())));
  return watched[0].revents != 0;
}

bool Trainer::MarkDaemonAbsent() const {
  ConsumerState state = ConsumerState::kAttached;
  header_->consumer_state.compare_exchange_strong(state, ConsumerState::kAbsent);
  return state != ConsumerState::kGone;
}

void Trainer::MarkRingUnread() const { AnnounceConsumerState(*header_, ConsumerState::kGone); }

}  // namespace tensortap
