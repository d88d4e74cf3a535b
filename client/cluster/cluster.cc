#include "client/cluster/cluster.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "client/rpc/fan_out.h"
#include "common/net/unix_socket.h"

namespace tensortap {

absl::StatusOr<Cluster> Cluster::Of(std::vector<Node> nodes, const CredentialFiles& credentials) {
  // Unix sockets need no credentials, so a stale environment variable can't lock a user out of
  // their own daemon.
  const bool is_local =
      std::ranges::none_of(nodes, [](const Node& n) { return n.address.has_value(); });
  const absl::StatusOr<Dialer> dialer = Dialer::Create(is_local ? CredentialFiles() : credentials);
  if (!dialer.ok()) return dialer.status();
  Cluster cluster;
  for (const Node& node : nodes) {
    absl::StatusOr<Channel> channel = node.address ? dialer->Dial(*node.address) : Channel();
    if (!channel.ok()) return channel.status();
    cluster.dialled_.push_back(*std::move(channel));
  }
  cluster.nodes_ = std::move(nodes);
  return cluster;
}

std::vector<absl::StatusOr<Channel>> Cluster::Connect() const {
  std::vector<absl::StatusOr<Channel>> channels(dialled_.begin(), dialled_.end());
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    if (nodes_[index].address) continue;
    absl::StatusOr<UniqueFd> connection = ConnectTo(nodes_[index].name);
    if (connection.ok()) {
      channels[index] = ChannelOver(*std::move(connection));
    } else {
      channels[index] = connection.status();
    }
  }
  return channels;
}

std::vector<NodeReport> Cluster::Survey(std::uint32_t history,
                                        std::chrono::milliseconds timeout) const {
  v1::StatusRequest request;
  request.set_history(history);
  std::vector<NodeReport> reports;
  for (absl::StatusOr<v1::StatusReply>& reply : AskAll(Connect(), request, timeout)) {
    reports.push_back({.name = nodes_[reports.size()].name, .reply = std::move(reply)});
  }
  return reports;
}

}  // namespace tensortap
