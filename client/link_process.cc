#include "client/link_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>

#include "client/detached_spawn.h"
#include "client/fork_guard.h"

namespace tensortap {
namespace {

using Clock = std::chrono::steady_clock;

// The link limits its own waits. This timeout is for a link that hangs, and leaves room for loading
// it from a cold network disk.
constexpr std::chrono::seconds kAnswerTimeout(120);

// The disk that RunAgain's program writes to may hang, and the trainer must not.
constexpr std::chrono::seconds kRunAgainTimeout(2);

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

// The link doesn't get the trainer's loader settings, because they could make it load another
// Protobuf.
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
int Spawn(const std::vector<std::string>& command, UniqueFd ring, UniqueFd control,
          UniqueFd lifeline) {
  const std::pair<UniqueFd*, int> places[] = {
      {&ring, kLinkRingFd}, {&control, kLinkControlFd}, {&lifeline, kLinkLifelineFd}};
  // Each descriptor first moves above the target numbers, so that placing one can't overwrite
  // another.
  for (const auto& [file, target] : places) {
    if (!file->valid()) continue;
    file->Reset(fcntl(file->get(), F_DUPFD_CLOEXEC, kLinkLifelineFd + 1));
    if (!file->valid()) return errno;
  }

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::vector<char*> environment = LinkEnvironment();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [file, target] : places) {
    if (file->valid()) posix_spawn_file_actions_adddup2(&actions, file->get(), target);
  }
  const int error = SpawnDetached(arguments.data(), environment.data(), actions);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

LinkProcess::Answer Unavailable(std::string reason) {
  return {.outcome = LinkOutcome::kUnavailable, .text = std::move(reason)};
}

LinkProcess::Answer ReadAnswer(int control) {
  const Clock::time_point deadline = Clock::now() + kAnswerTimeout;
  LinkReply reply{};
  ReadResult result = ReadFully(control, &reply, sizeof reply, deadline);
  if (result == ReadResult::kFilled && reply.text_bytes <= kMaxLinkReplyBytes &&
      reply.outcome <= LinkOutcome::kUnavailable) {
    LinkProcess::Answer answer{.outcome = reply.outcome,
                               .text = std::string(reply.text_bytes, '\0')};
    result = ReadFully(control, answer.text.data(), answer.text.size(), deadline);
    if (result == ReadResult::kFilled) return answer;
  }
  return Unavailable(result == ReadResult::kTimedOut
                         ? "tensortap-link did not answer within two minutes."
                         : "tensortap-link ended without an answer; its own message is above.");
}

}  // namespace

LinkProcess::Answer LinkProcess::Start(const std::vector<std::string>& command, UniqueFd ring) {
  program_ = command.front();
  // A child that was forked now would inherit the lifeline's lock, and the link would wait for it.
  std::unique_lock<std::mutex> no_forks = ForkGuard::PostponeForks();
  UniqueFd lifeline = lifeline_.Create();
  if (!lifeline.valid()) {
    return Unavailable(std::string("cannot share a file with tensortap-link through /proc: ") +
                       std::strerror(errno));
  }
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return Unavailable(std::string("cannot make a socket pair: ") + std::strerror(errno));
  }
  const UniqueFd control(ends[0]);
  const int error = Spawn(command, std::move(ring), UniqueFd(ends[1]), std::move(lifeline));
  no_forks.unlock();
  if (error != 0) {
    return Unavailable("cannot run " + command.front() + ": " + std::strerror(error) +
                       ". Reinstall tensortap.");
  }
  return ReadAnswer(control.get());
}

void LinkProcess::RunAgain(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), program_);
  LinkProcess second_link;
  second_link.Start(arguments, UniqueFd());
  second_link.Stop(kRunAgainTimeout);
}

void LinkProcess::Stop(std::chrono::milliseconds timeout) {
  lifeline_.Release();
  lifeline_.AwaitLinksEnd(timeout);
}

}  // namespace tensortap
