#include <malloc.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/base/user_path.h"
#include "common/base/user_text.h"
#include "common/config/output_limits.h"
#include "common/libc/descriptor_limit.h"
#include "common/libc/unique_fd.h"
#include "common/net/exit_codes.h"
#include "common/net/port_token.h"
#include "common/net/socket_paths.h"
#include "daemon/flags.h"
#include "daemon/service/daemon.h"
#include "daemon/service/log.h"
#include "daemon/web/web_server.h"
#include "proto/version.h"

namespace tensortap {
namespace {

// Holds the daemon's network addresses, with the ports that were chosen.
struct Ports {
  std::optional<Address> rpc;
  std::optional<Address> http;
};

// Call this before any thread starts, since threads inherit the signal mask.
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

absl::StatusOr<std::optional<Address>> ListenerFor(std::string_view flag, const std::string& text,
                                                   int default_port, const AccessPolicy& access) {
  if (text.empty()) return std::nullopt;
  const absl::StatusOr<Address> address = Address::Parse(text, default_port);
  if (!address.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(flag, ": ", address.status().message()));
  }
  if (absl::Status status = access.CheckListener(flag, *address); !status.ok()) return status;
  return access.has_own_token ? WithNumericLoopback(*address) : *address;
}

// A daemon calls its peers with the weakest of its own credentials that has the needed right. The
// peers are assumed to accept the same credentials.
absl::StatusOr<std::optional<Cluster>> PeersFor(const Flags& flags, Right needed) {
  if (flags.peers.empty()) return std::nullopt;
  const AccessFlags& access = flags.access;
  CredentialFiles files;
  files.tls_ca = flags.tls_ca;
  files.token_file = access.token_file;
  if (needed == Right::kRead && !access.read_token_file.empty()) {
    files.token_file = access.read_token_file;
  }
  if (files.token_file.empty() && !files.tls_ca.empty()) {
    files.client_cert = access.tls_cert;
    files.client_key = access.tls_key;
  }
  absl::StatusOr<std::vector<Node>> nodes = ParseNodes(flags.peers);
  absl::StatusOr<Cluster> peers =
      nodes.ok() ? Cluster::Of(*std::move(nodes), files) : nodes.status();
  if (peers.ok()) return *std::move(peers);
  return absl::InvalidArgumentError(absl::StrCat("--peers: ", peers.status().message()));
}

absl::StatusOr<DaemonOptions> OptionsFor(const Flags& flags) {
  DaemonOptions options;
  options.max_processes = flags.max_processes;
  options.is_private = flags.is_private;
  options.first_client_wait = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(flags.first_client_wait));
  const absl::StatusOr<OutputLimits> limits =
      OutputLimits::Parse(flags.max_bytes, flags.keep_steps, flags.min_free);
  if (!limits.ok()) return limits.status();
  options.limits = *limits;
  const absl::StatusOr<AllowedRoots> roots = AllowedRoots::Of(flags.allowed_roots);
  if (!roots.ok()) return roots.status();
  options.allowed_roots = *roots;
  const absl::StatusOr<std::string> spool = flags.spool.empty() ? "" : ResolveUserPath(flags.spool);
  if (!spool.ok()) return spool.status();
  if (!flags.access.tls_crl.empty() && !flags.http.empty()) {
    return absl::InvalidArgumentError(
        "--tls-crl applies only to gRPC, so the page would still accept revoked certificates. "
        "Leave out either --tls-crl or --http.");
  }
  options.spool = *spool;
  const absl::StatusOr<AccessPolicy> access = AccessPolicy::Load(flags.access);
  if (!access.ok()) return access.status();
  options.access = *access;
  const auto listen = ListenerFor("--listen", flags.listen, kDefaultRpcPort, options.access);
  if (!listen.ok()) return listen.status();
  options.listen = *listen;
  absl::StatusOr<std::optional<Cluster>> peers = PeersFor(flags, Right::kControl);
  if (!peers.ok()) return peers.status();
  options.peers = *std::move(peers);
  return options;
}

absl::StatusOr<Site::Options> SiteFor(const Flags& flags, const AccessPolicy& access) {
  Site::Options site{.access = access, .host_names = flags.http_hosts, .describe = {}, .peers = {}};
  const std::string own = ThisHostName();
  site.host_names.insert(site.host_names.end(), {own, own.substr(0, own.find('.'))});
  absl::StatusOr<std::optional<Cluster>> peers = PeersFor(flags, Right::kRead);
  if (!peers.ok()) return peers.status();
  site.peers = *std::move(peers);
  return site;
}

// Logs where the daemon listens. Anyone may be able to read a log, so the token is given only on a
// terminal and through the socket.
void Announce(Daemon& daemon, const SocketPaths& paths, const Ports& ports,
              const AccessPolicy& access) {
  const std::string listen = ports.rpc ? ports.rpc->ToString() : "";
  const std::string http = ports.http ? ports.http->ToString() : "";
  const std::string page =
      ports.http ? absl::StrCat(access.has_tls() ? "https://" : "http://", http, "/") : "";
  const bool page_has_token = ports.http && access.has_own_token;
  daemon.registry().SetAddresses(
      listen, http, page_has_token ? absl::StrCat(page, "?token=", access.read_token) : page);
  LogInfo("listening",
          absl::StrCat("Version ", kVersion, " is listening at ", paths.rpc(),
                       listen.empty() ? "" : " and ", listen,
                       page.empty() ? "" : ", with its page at ", page,
                       page_has_token ? " (`tensortap status` gives that address with its token)."
                       : page.empty() ? "."
                                      : ""),
          {{"version", kVersion}, {"socket", paths.rpc()}, {"listen", listen}, {"http", http}});
  if (page_has_token && isatty(STDERR_FILENO) != 0) {
    std::cerr << "Live page: " << daemon.registry().page_url() << '\n';
  }
}

// Call this before any thread starts.
void TuneProcess() {
  RaiseDescriptorLimit();
  // Each dump follows its own job's umask, so the daemon's must not take more away.
  umask(S_IWGRP | S_IRWXO);
  // Each flush allocates and frees a few buffers of some hundred KiB. If malloc keeps them, they
  // cause no page faults.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  // With an arena for each thread, no thread waits for the allocator behind one that has been
  // preempted.
  mallopt(M_ARENA_MAX, 1024);
}

absl::Status Serve(const Flags& flags) {
  const UniqueFd stop = WatchStopSignals();
  if (!stop.valid()) return absl::ErrnoToStatus(errno, "Can't watch for signals");
  TuneProcess();
  // Otherwise gRPC would write lines in its own format to the log, for instance for each failed
  // handshake.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  const bool is_text =
      flags.log_format == "text" ||
      (flags.log_format == "auto" && flags.log_file.empty() && isatty(STDERR_FILENO) != 0);
  absl::Status logging =
      StartLog(flags.log_file, flags.log_level, is_text ? LogFormat::kText : LogFormat::kJson);
  if (!logging.ok()) return logging;

  const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate(flags.socket);
  if (!paths.ok()) return paths.status();
  const absl::StatusOr<DaemonOptions> options = OptionsFor(flags);
  if (!options.ok()) return options.status();
  auto http = ListenerFor("--http", flags.http, kDefaultHttpPort, options->access);
  if (!http.ok()) return http.status();
  absl::StatusOr<Site::Options> site = SiteFor(flags, options->access);
  if (!site.ok()) return site.status();

  const absl::StatusOr<std::unique_ptr<Daemon>> started = Daemon::Start(*paths, *options);
  if (!started.ok()) return started.status();
  Daemon& daemon = **started;
  absl::StatusOr<std::unique_ptr<WebServer>> web = nullptr;
  if (std::optional<Address>& address = *http) {
    site->host_names.push_back(address->host);
    site->describe = [&daemon](std::size_t history) { return daemon.registry().Describe(history); };
    web = WebServer::Start(*std::move(site), *address);
  }
  if (!web.ok()) return web.status();
  const Ports ports{.rpc = daemon.listen_address(), .http = *http};
  // A token that the daemon generated goes to the files where its own user's clients look for it.
  PortTokenFiles token_files;
  absl::Status published;
  for (const std::optional<Address>& port : {ports.rpc, ports.http}) {
    if (port && options->access.has_own_token)
      published.Update(token_files.Write(*port, options->access.read_token));
  }
  Announce(daemon, *paths, ports, options->access);
  if (!published.ok()) {
    LogWarning("problem",
               absl::StrCat("The daemon couldn't save its token, so clients of --listen and --http "
                            "won't find the token. Give --read-token-file, or fix this error: ",
                            published.message()));
  }
  daemon.Run(stop.get());
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensortap

int main(int argc, char** argv) {
  tensortap::Flags flags;
  if (const std::optional<int> done = tensortap::ParseFlags(argc, argv, flags)) return *done;
  const absl::Status status = tensortap::Serve(flags);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "tensortapd: " << tensortap::EscapeControls(status.message()) << '\n';
  if (absl::IsAlreadyExists(status)) return tensortap::kExitSocketTaken;
  return absl::IsInvalidArgument(status) ? tensortap::kExitUsage : EXIT_FAILURE;
}
