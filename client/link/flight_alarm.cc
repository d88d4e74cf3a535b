#include "client/link/flight_alarm.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "client/link/webhook.h"
#include "common/formats/reports/flight.h"
#include "proto/abi/link_protocol.h"

namespace tensortap {
namespace {

constexpr std::chrono::seconds kCommandTimeout(2);

// Returns the command's environment. It leaves out the variables that would make a Python command
// record itself into the same dump.
std::vector<std::string> VariablesFor(const v1::FlightWrite& write, const std::string& json) {
  std::vector<std::string> variables = {
      absl::StrCat("TENSORTAP_FLIGHT_KIND=", KindName(write.cause().kind())),
      absl::StrCat("TENSORTAP_FLIGHT_PATH=", write.dump_path()),
      absl::StrCat("TENSORTAP_FLIGHT_TEXT=", DescribeWrite(write)),
      absl::StrCat("TENSORTAP_FLIGHT_JSON=", json)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const bool loads_us = variable.starts_with("LD_PRELOAD=") &&
                          variable.find("libtensortap") != std::string_view::npos;
    if (!loads_us && !variable.starts_with("TENSORTAP_FLIGHT_") &&
        !variable.starts_with("TENSORTAP_CONFIG=")) {
      variables.emplace_back(variable);
    }
  }
  return variables;
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Starts the command in a process group of its own, so that it outlives a job that is being killed.
// Returns 0 or an errno.
int Spawn(std::vector<std::string> command, std::vector<std::string> variables, pid_t& child) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addclose(&files, kLinkRingFd);
  posix_spawn_file_actions_addclose(&files, kLinkControlFd);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&child, command.front().c_str(), &files, &attributes,
                                 PointersTo(command).data(), PointersTo(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

bool IsDone(const std::future<void>& work) {
  return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

FlightAlarm::FlightAlarm(v1::Config& config, Print print)
    : command_(config.flight().command().begin(), config.flight().command().end()),
      webhook_(config.flight().webhook()),
      print_(std::move(print)) {
  if (!config.has_flight()) return;
  config.mutable_flight()->clear_command();
  config.mutable_flight()->clear_webhook();
}

void FlightAlarm::Raise(const v1::FlightWrite& write, std::string_view job) {
  print_(DescribeWrite(write));
  const std::lock_guard lock(mutex_);
  std::erase_if(calls_, IsDone);
  std::erase_if(commands_, IsDone);
  const std::string json = WriteAsJson(write, job);
  if (!command_.empty()) RunCommand(write, json);
  if (webhook_.empty()) return;
  calls_.push_back(std::async(std::launch::async, [this, json] {
    if (const absl::Status status = PostJson(webhook_, json); !status.ok()) {
      print_(absl::StrCat("The flight recorder's webhook failed: ", status.message(), "."));
    }
  }));
}

void FlightAlarm::RunCommand(const v1::FlightWrite& write, const std::string& json) {
  pid_t child = 0;
  if (const int error = Spawn(command_, VariablesFor(write, json), child); error != 0) {
    print_(absl::StrCat("The flight recorder's command, ", command_.front(),
                        ", can't be run: ", std::strerror(error), "."));
    return;
  }
  commands_.push_back(std::async(std::launch::async, [this, child] {
    int status = 0;
    if (waitpid(child, &status, 0) != child || status == 0) return;
    print_(absl::StrCat("The flight recorder's command ended with ",
                        WIFEXITED(status) ? "status " : "signal ",
                        WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), "."));
  }));
}

void FlightAlarm::Finish() {
  const auto deadline = std::chrono::steady_clock::now() + kCommandTimeout;
  const std::lock_guard lock(mutex_);
  calls_.clear();
  for (const std::future<void>& command : commands_) command.wait_until(deadline);
}

}  // namespace tensortap
