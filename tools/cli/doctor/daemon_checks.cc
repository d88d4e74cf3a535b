// Tries the two things that a trainer does at start-up: reaching a daemon and sharing memory with
// it.

#include <dlfcn.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/cluster/cluster.h"
#include "client/ring/ring_memory.h"
#include "client/tensortap.h"
#include "common/host/enclosure.h"
#include "common/net/ring_handover.h"
#include "common/net/socket_paths.h"
#include "common/net/unix_socket.h"
#include "proto/version.h"
#include "tools/cli/doctor/checks.h"

namespace tensortap {
namespace {

constexpr char kDaemon[] = "daemon";
constexpr char kSharedMemory[] = "shared-memory";
constexpr std::chrono::seconds kDaemonTimeout(5);

using Session = std::unique_ptr<tt_session, void (*)(tt_session*)>;

// Attaches as a trainer that records nothing, which starts a private daemon if need be.
absl::StatusOr<Session> AttachIdle(const std::filesystem::path& package) {
  void* const library = dlopen((package / "lib/libtensortap.so").c_str(), RTLD_NOW);
  if (library == nullptr) return absl::NotFoundError(dlerror());
  const auto open = reinterpret_cast<decltype(&tt_open)>(dlsym(library, "tt_open"));
  const auto free = reinterpret_cast<decltype(&tt_free)>(dlsym(library, "tt_free"));
  if (open == nullptr || free == nullptr) return absl::NotFoundError(dlerror());
  const std::string link = package / "bin/tensortap-link";
  tt_options options{};
  options.struct_size = sizeof options;
  options.link_path = link.c_str();
  options.framework = "doctor";
  options.flags = TT_OPEN_IDLE;
  tt_session* session = nullptr;
  std::array<char, 4096> message{};
  if (open(&options, &session, message.data(), message.size()) != TT_OPEN_ATTACHED) {
    return absl::UnavailableError(message.data());
  }
  return Session(session, free);
}

absl::StatusOr<v1::StatusReply> AskStatus(const SocketPaths& paths) {
  const absl::StatusOr<Cluster> cluster =
      Cluster::Of({{.name = paths.rpc(), .address = std::nullopt}}, {});
  if (!cluster.ok()) return cluster.status();
  return cluster->Survey(/*history=*/0, kDaemonTimeout).front().reply;
}

Finding Failure(const absl::Status& why, std::string remedy) {
  return {kDaemon, Verdict::kFailed, std::string(why.message()), std::move(remedy)};
}

Finding Describe(const v1::StatusReply& daemon, const SocketPaths& paths, bool was_started) {
  if (was_started) {
    return {kDaemon, Verdict::kOk,
            absl::StrCat("No daemon was running, so a private one started at ", paths.rpc())};
  }
  const std::string detail =
      absl::StrCat("tensortapd ", daemon.version(), daemon.is_private() ? " (private)" : "",
                   " answers at ", paths.rpc(), ", as process ", daemon.pid());
  if (daemon.version() != kVersion) {
    return {kDaemon, Verdict::kWarning, detail,
            absl::StrCat(
                "This is tensortap ", kVersion,
                ", but the daemon is another version. Restart the daemon from this installation.")};
  }
  if (static_cast<std::uint32_t>(daemon.processes_size()) >= daemon.max_processes()) {
    return {kDaemon, Verdict::kWarning, detail + ", but it has reached its limit of processes",
            "Restart it with a higher --max-processes."};
  }
  return {kDaemon, Verdict::kOk, detail};
}

absl::Status HandOver(const RingMemory& ring, const SocketPaths& paths) {
  const absl::StatusOr<UniqueFd> connection = ConnectTo(paths.ring());
  if (!connection.ok()) return connection.status();
  return OfferRing(connection->get(), ring.fd(), Deadline::clock::now() + kDaemonTimeout).status();
}

// `daemon` is null if there is none on this machine to share with.
Finding CheckSharedMemory(const SocketPaths* daemon) {
  const std::unique_ptr<RingMemory> ring = RingMemory::Create(kDefaultRingCapacity);
  if (ring == nullptr) {
    return {kSharedMemory, Verdict::kFailed,
            absl::StrCat("Can't create a shared-memory ring: ", std::strerror(errno)),
            "Allow memfd_create in the container's seccomp profile, and check `ulimit -f` and "
            "`ulimit -v`."};
  }
  const std::string made =
      absl::StrCat("Created a shared-memory ring of ", ring->capacity() >> 20, " MiB");
  if (daemon == nullptr) return {kSharedMemory, Verdict::kOk, made};
  if (const absl::Status status = HandOver(*ring, *daemon); !status.ok()) {
    return {kSharedMemory, Verdict::kWarning,
            absl::StrCat("Can't share memory with the daemon, so records will go over gRPC, which "
                         "is slower: ",
                         status.message()),
            "In a container, mount the socket's whole folder, not the socket alone."};
  }
  return {kSharedMemory, Verdict::kOk, made + ", and the daemon took it"};
}

void CheckRemote(const std::filesystem::path& package, const std::string& address,
                 const FindingSink& report) {
  const absl::StatusOr<Session> session = AttachIdle(package);
  report(session.ok() ? Finding{kDaemon, Verdict::kOk,
                                absl::StrCat("The daemon at ", address,
                                             " (TENSORTAP_REMOTE) accepts records")}
                      : Failure(session.status(),
                                "Start tensortapd there with --listen and --allow-root, and check "
                                "TENSORTAP_TOKEN_FILE and "
                                "TENSORTAP_TLS_CA. Or unset TENSORTAP_REMOTE."));
  report(CheckSharedMemory(nullptr));
}

}  // namespace

void CheckDaemon(const std::filesystem::path& package, const FindingSink& report) {
  // A ring counts against `ulimit -f`. Python ignores this signal, so a trainer gets an error
  // instead of dying, and the check must behave the same.
  std::signal(SIGXFSZ, SIG_IGN);
  if (const char* remote = std::getenv("TENSORTAP_REMOTE"); remote != nullptr && *remote != '\0') {
    return CheckRemote(package, remote, report);
  }
  const auto fail = [&report](const absl::Status& why, std::string remedy) {
    report(Failure(why, std::move(remedy)));
    report(CheckSharedMemory(nullptr));
  };
  const std::string move_socket =
      absl::StrCat("Set ", kSocketVariable, " to a path in a local folder of your own");
  absl::StatusOr<SocketPaths> paths = SocketPaths::Locate();
  if (!paths.ok()) return fail(paths.status(), move_socket + ".");
  paths = paths->Preferred(ThisEnclosure());

  // A running daemon is only asked for its status, so that its users don't see a job named doctor.
  absl::StatusOr<v1::StatusReply> daemon = AskStatus(*paths);
  absl::StatusOr<Session> session;
  if (absl::IsNotFound(daemon.status())) {
    session = AttachIdle(package);
    if (!session.ok()) {
      return fail(session.status(), move_socket + ", or run tensortapd to see why it can't start.");
    }
    daemon = AskStatus(*paths);
  }
  if (!daemon.ok()) {
    return fail(absl::UnavailableError(
                    absl::StrCat("The daemon at ", paths->rpc(), ": ", daemon.status().message())),
                move_socket + ", or restart that daemon.");
  }
  report(Describe(*daemon, *paths, session.ok()));
  report(CheckSharedMemory(&*paths));
}

}  // namespace tensortap
