// Holds the daemons that a user has named, and a connection to each.
//
// Threading: every method may be called from any thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cluster/node_list.h"
#include "client/rpc/channel.h"
#include "proto/rpc/status.pb.h"

namespace tensortap {

struct NodeReport {
  std::string name;
  absl::StatusOr<v1::StatusReply> reply;
};

class Cluster {
 public:
  // Makes no connection yet.
  // InvalidArgument: the credentials are bad, or don't suffice for one of the nodes.
  static absl::StatusOr<Cluster> Of(std::vector<Node> nodes, const CredentialFiles& credentials);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }

  // Returns one channel for each node. Network connections are kept from call to call.
  [[nodiscard]] std::vector<absl::StatusOr<Channel>> Connect() const;

  // Asks all nodes for their status, and returns one report for each within the timeout.
  [[nodiscard]] std::vector<NodeReport> Survey(std::uint32_t history,
                                               std::chrono::milliseconds timeout) const;

 private:
  Cluster() = default;

  std::vector<Node> nodes_;
  std::vector<Channel> dialled_;  // The entry for a Unix socket is empty.
};

}  // namespace tensortap
