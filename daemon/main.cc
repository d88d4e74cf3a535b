#include <sys/resource.h>
#include <sys/signalfd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "daemon/ingest/producer.h"
#include "daemon/service/daemon.h"
#include "daemon/service/log.h"
#include "proto/config/user_text.h"
#include "proto/rpc/exit_codes.h"
#include "proto/rpc/socket_paths.h"
#include "proto/unique_fd.h"
#include "proto/version.h"

namespace tensortap {
namespace {

constexpr int kExitUsage = 2;

struct Flags {
  std::string socket;
  std::string log_file;
  std::string log_level = "info";
  double first_client_wait =
      std::chrono::duration<double>(DaemonOptions().first_client_wait).count();
  DaemonOptions daemon;
};

void DefineFlags(CLI::App& app, Flags& flags) {
  app.set_version_flag("--version", std::string("tensortapd ") + kVersion);
  app.add_option("--socket", flags.socket,
                 "The Unix socket to listen at. Default: /tmp/tensortap-<uid>/daemon.sock")
      ->type_name("PATH")
      ->envname(kSocketVariable);
  app.add_option("--max-processes", flags.daemon.max_processes, "Refuse trainers beyond this many")
      ->check(CLI::Range(1, 4096).description(""))
      ->type_name("1..4096")
      ->capture_default_str()
      ->envname("TENSORTAP_MAX_PROCESSES");
  app.add_option("--log-file", flags.log_file, "Log here, not to standard error. Rotated at 1 MiB")
      ->type_name("PATH")
      ->envname("TENSORTAP_LOG_FILE");
  app.add_option("--log-level", flags.log_level, "info, warning or off")
      ->transform(CLI::IsMember({"info", "warning", "off"}, CLI::ignore_case).description(""))
      ->type_name("LEVEL")
      ->capture_default_str()
      ->envname("TENSORTAP_LOG_LEVEL");
  app.add_flag("--private", flags.daemon.is_private,
               "Exit after the last trainer, as a daemon that a trainer starts does")
      ->envname("TENSORTAP_PRIVATE");
  app.add_option("--first-client-wait", flags.first_client_wait,
                 "With --private, exit if no trainer has come by then")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->type_name("SECONDS")
      ->capture_default_str()
      ->envname("TENSORTAP_FIRST_CLIENT_WAIT");
}

// Must come before any thread starts, since threads inherit the mask.
UniqueFd WatchStopSignals() {
  // A closed log pipe or a limit on file size is an error to report, and no reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  // Blocking SIGHUP would undo nohup.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return UniqueFd(signalfd(-1, &signals, SFD_CLOEXEC));
}

// Each trainer takes several, and the usual soft limit is 1024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status Serve(Flags flags) {
  const UniqueFd stop = WatchStopSignals();
  if (!stop.valid()) return absl::ErrnoToStatus(errno, "Can't watch for signals");
  RaiseDescriptorLimit();
  if (absl::Status status = StartLog(flags.log_file, flags.log_level); !status.ok()) return status;
  const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate(flags.socket);
  if (!paths.ok()) return paths.status();

  flags.daemon.attach_producer = Producer::Attach;
  flags.daemon.first_client_wait = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(flags.first_client_wait));
  const absl::StatusOr<std::unique_ptr<Daemon>> daemon = Daemon::Start(*paths, flags.daemon);
  if (!daemon.ok()) return daemon.status();
  (*daemon)->Run(stop.get());
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  CLI::App app("Takes the records of this node's trainers, and writes their dumps.", "tensortapd");
  tensortap::Flags flags;
  tensortap::DefineFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : tensortap::kExitUsage;
  }
  const absl::Status status = tensortap::Serve(flags);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "tensortapd: " << tensortap::EscapeControls(status.message()) << '\n';
  return absl::IsAlreadyExists(status) ? tensortap::kExitSocketTaken : EXIT_FAILURE;
}
