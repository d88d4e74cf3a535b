#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "client/rpc/daemon_client.h"
#include "proto/config/user_text.h"
#include "proto/rpc/socket_paths.h"
#include "proto/rpc/unix_socket.h"
#include "tools/cli/command.h"
#include "tools/cli/status_report.h"

namespace tensortap {
namespace {

constexpr std::chrono::seconds kTimeout(5);

struct StatusFlags {
  bool json = false;
  std::string socket;
};

int Fail(std::string_view message) {
  std::cerr << "tensortap: " << EscapeControls(message) << '\n';
  return EXIT_FAILURE;
}

int ShowStatus(const StatusFlags& flags) {
  const absl::StatusOr<SocketPaths> paths = SocketPaths::Locate(flags.socket);
  if (!paths.ok()) return Fail(paths.status().message());
  absl::StatusOr<UniqueFd> connection = ConnectTo(paths->rpc());
  if (absl::IsNotFound(connection.status())) {
    return Fail(
        absl::StrCat(connection.status().message(),
                     " One starts with a job that uses tensortap and exits after it, or you "
                     "can run tensortapd. If the job sets ",
                     kSocketVariable, ", give that path as --socket."));
  }
  if (!connection.ok()) return Fail(connection.status().message());
  const absl::StatusOr<v1::StatusReply> reply = QueryStatus(*std::move(connection), kTimeout);
  if (!reply.ok()) {
    return Fail(absl::StrCat("The daemon at ", paths->rpc(), " didn't answer (",
                             reply.status().message(), "). It may be stopped, or just exiting."));
  }
  std::cout << (flags.json ? StatusAsJson(*reply, paths->rpc())
                           : StatusAsTable(*reply, paths->rpc()));
  return EXIT_SUCCESS;
}

}  // namespace

Command StatusCommand() {
  const auto flags = std::make_shared<StatusFlags>();
  return {.name = "status",
          .help = "Show each process that is attached to the daemon",
          .arguments = {{.name = "--json", .help = "Print JSON", .value = &flags->json},
                        {.name = "--socket",
                         .help = "The daemon's socket. Default: $TENSORTAP_SOCKET, or else "
                                 "/tmp/tensortap-<uid>/daemon.sock",
                         .value = &flags->socket,
                         .value_name = "PATH"}},
          .run = [flags] { return ShowStatus(*flags); }};
}

}  // namespace tensortap
