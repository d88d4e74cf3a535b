// Passes the cause that triggered one flight recorder on to all the other recorders of its job, on
// this node and on the peers.
//
// Threading: every method may be called from any thread, and may take many seconds.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cluster/cluster.h"
#include "common/net/socket_paths.h"
#include "daemon/service/attachment_registry.h"
#include "proto/rpc/daemon.pb.h"

namespace tensortap {

class FlightRelay {
 public:
  // `registry` must outlive the relay.
  FlightRelay(const AttachmentRegistry& registry, std::optional<Cluster> peers,
              SocketPaths own_socket)
      : registry_(registry), peers_(std::move(peers)), own_socket_(std::move(own_socket)) {}

  // Relays a cause that `origin` saw. Its user is told last, once the files are written.
  void Broadcast(Attachment& origin, v1::FlightWrite write);

  // Implements WriteFlight of proto/rpc/daemon.proto.
  absl::StatusOr<v1::WriteFlightReply> Serve(const v1::WriteFlightRequest& request);

 private:
  using Clock = std::chrono::steady_clock;

  struct Event {
    v1::FlightCause cause;
    Clock::time_point time;
  };

  // Goes on as if the flight recorder of the monitor's process had seen the cause.
  void HandToRecorder(Attachment& monitor, const v1::FlightCause& cause);
  // Records the cause. Returns false if another rank has just reported the same kind of cause.
  bool RecordIfNew(const std::string& job, const v1::FlightCause& cause);
  [[nodiscard]] v1::WriteFlightReply WriteHere(const v1::WriteFlightRequest& request) const;
  // Asks the peers to write, and returns a sentence about any that failed. The daemons of other
  // containers on this machine are asked too, since each rank of a job may have a container of its
  // own.
  [[nodiscard]] std::string AskPeers(const v1::WriteFlightRequest& request) const;

  const AttachmentRegistry& registry_;
  const std::optional<Cluster> peers_;
  const SocketPaths own_socket_;
  std::mutex mutex_;
  std::map<std::string, Event> last_events_;  // The keys are jobs' names.
};

}  // namespace tensortap
