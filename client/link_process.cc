#include "client/link_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <string_view>

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

// The link bounds its own waits. This is for one that hangs, with room for a cold network disk.
constexpr std::chrono::seconds kAnswerTimeout(120);

enum class ReadResult : std::uint8_t { kFilled, kClosed, kTimedOut };

ReadResult ReadFully(int fd, void* buffer, std::size_t size, Clock::time_point deadline) {
  auto* next = static_cast<char*>(buffer);
  while (size > 0) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0) return ReadResult::kTimedOut;
    pollfd readable{.fd = fd, .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, static_cast<int>(left.count())) <= 0) continue;
    const ssize_t count = read(fd, next, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return ReadResult::kClosed;
    next += count;
    size -= count;
  }
  return ReadResult::kFilled;
}

// The trainer's loader settings are for the trainer: they could give the link another Protobuf.
std::vector<char*> LinkEnvironment() {
  std::vector<char*> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    if (!text.starts_with("LD_PRELOAD=") && !text.starts_with("LD_LIBRARY_PATH=")) {
      variables.push_back(*entry);
    }
  }
  variables.push_back(nullptr);
  return variables;
}

// Returns 0 or an errno.
int Spawn(const std::vector<std::string>& command, int ring_fd, int control_fd, pid_t& pid) {
  // Copies above the targets, so that placing one can't overwrite the other.
  const UniqueFd ring(fcntl(ring_fd, F_DUPFD_CLOEXEC, kLinkControlFd + 1));
  const UniqueFd control(fcntl(control_fd, F_DUPFD_CLOEXEC, kLinkControlFd + 1));
  if (!ring.valid() || !control.valid()) return errno;

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::vector<char*> environment = LinkEnvironment();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ring.get(), kLinkRingFd);
  posix_spawn_file_actions_adddup2(&actions, control.get(), kLinkControlFd);
  const int error =
      posix_spawn(&pid, arguments.front(), &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

LinkProcess::Answer Unavailable(std::string reason) {
  return {.outcome = LinkOutcome::kUnavailable, .text = std::move(reason)};
}

}  // namespace

LinkProcess::Answer LinkProcess::Start(const std::vector<std::string>& command, int ring_fd) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return Unavailable(std::string("cannot make a socket pair: ") + std::strerror(errno));
  }
  control_.Reset(ends[0]);
  const int error = Spawn(command, ring_fd, UniqueFd(ends[1]).get(), pid_);
  if (error != 0) {
    pid_ = 0;
    return Unavailable("cannot run " + command.front() + ": " + std::strerror(error) +
                       ". Reinstall tensortap.");
  }
  return ReadAnswer();
}

LinkProcess::Answer LinkProcess::ReadAnswer() {
  const Clock::time_point deadline = Clock::now() + kAnswerTimeout;
  LinkReply reply{};
  ReadResult result = ReadFully(control_.get(), &reply, sizeof reply, deadline);
  if (result == ReadResult::kFilled && reply.text_bytes <= kMaxLinkReplyBytes &&
      reply.outcome <= LinkOutcome::kUnavailable) {
    Answer answer{.outcome = reply.outcome, .text = std::string(reply.text_bytes, '\0')};
    result = ReadFully(control_.get(), answer.text.data(), answer.text.size(), deadline);
    if (result == ReadResult::kFilled) return answer;
  }
  if (result != ReadResult::kTimedOut) {
    return Unavailable("tensortap-link ended without an answer; its own message is above.");
  }
  kill(pid_, SIGKILL);
  return Unavailable("tensortap-link did not answer within two minutes.");
}

void LinkProcess::Stop(std::chrono::milliseconds patience) {
  if (pid_ != 0) {
    shutdown(control_.get(), SHUT_WR);
    char unused = 0;
    const bool exited =
        ReadFully(control_.get(), &unused, 1, Clock::now() + patience) == ReadResult::kClosed;
    waitpid(pid_, nullptr, exited ? 0 : WNOHANG);
    pid_ = 0;
  }
  control_.Reset();
}

}  // namespace tensortap
