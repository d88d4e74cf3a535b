#include "hooks/native/dataflow/gradient_routes.h"

#include <algorithm>
#include <utility>

namespace tensortap {
namespace {

// This many nodes and edges take about 50 MB.
constexpr std::size_t kMaxNodesAndEdges = std::size_t{1} << 20;

}  // namespace

RouteNode GradientRoutes::Add(const tt_producer& owner, bool is_operator) {
  nodes_.push_back({.owner = owner, .is_operator = is_operator});
  return first_ + nodes_.size() - 1;
}

void GradientRoutes::SetOwner(RouteNode node, const tt_producer& owner, bool is_operator) {
  if (!Has(node)) return;
  nodes_[node - first_].owner = owner;
  nodes_[node - first_].is_operator = is_operator;
}

void GradientRoutes::SetEdges(RouteNode node, std::span<const Inbox> targets) {
  if (!Has(node)) return;
  const auto first_edge = static_cast<std::uint32_t>(edges_.size());
  for (const Inbox& target : targets) {
    Edge& edge = edges_.emplace_back();
    if (!Has(target.node)) continue;
    edge.target = static_cast<std::uint32_t>(target.node - first_);
    edge.slot = static_cast<std::uint32_t>(target.slot);
    edge.earlier_incoming = std::exchange(nodes_[edge.target].latest_incoming,
                                          static_cast<std::uint32_t>(edges_.size() - 1));
  }
  nodes_[node - first_].first_edge = first_edge;
  nodes_[node - first_].edge_count = static_cast<std::uint32_t>(targets.size());
}

void GradientRoutes::MarkHooked(RouteNode node) {
  if (Has(node)) nodes_[node - first_].is_hooked = true;
}

void GradientRoutes::Send(RouteNode node, std::size_t edge, std::int64_t pass,
                          std::uint64_t gradient, std::size_t result) {
  Delivery* const delivery = DeliveryOf(node, edge);
  // If a node has several hooks, the first is the one that its owner added.
  if (delivery == nullptr || delivery->pass == pass) return;
  const Node& from = nodes_[node - first_];
  *delivery = {.pass = pass,
               .sender = from.owner,
               .gradient = gradient,
               .is_from_operator = from.is_operator};
  delivery->sender.result =
      static_cast<std::uint16_t>(std::min<std::size_t>(result, TT_UNKNOWN_RESULT));
  SendThroughUnhooked(edges_[from.first_edge + edge].target, pass);
}

GradientRoutes::Delivery* GradientRoutes::DeliveryOf(RouteNode node, std::size_t edge) {
  if (!Has(node) || edge >= nodes_[node - first_].edge_count) return nullptr;
  return &edges_[nodes_[node - first_].first_edge + edge].delivery;
}

void GradientRoutes::Trace(Inbox inbox, std::int64_t pass, std::uint64_t gradient,
                           Origin& origin) const {
  if (!Has(inbox.node)) return;
  std::size_t count = 0;
  bool are_known = true;
  bool is_as_sent = false;
  std::uint32_t next = nodes_[inbox.node - first_].latest_incoming;
  while (next != kNone) {
    const Edge& edge = edges_[next];
    next = edge.earlier_incoming;
    if (edge.slot != inbox.slot || edge.delivery.pass != pass) continue;
    origin.Add(edge.delivery.sender);
    ++count;
    are_known &= edge.delivery.sender.result != TT_UNKNOWN_RESULT;
    is_as_sent = edge.delivery.gradient == gradient;
  }
  // The user's hook may have replaced the gradient, or a node that we never met added to it.
  origin.is_exact = are_known && count == origin.producers().size() && (count > 1 || is_as_sent);
}

void GradientRoutes::Clear() {
  static constinit std::uint64_t generations = 0;
  first_ = ++generations << 32;
  nodes_.clear();
  edges_.clear();
  keyed_.clear();
}

void GradientRoutes::MakeRoom() {
  if (nodes_.size() + edges_.size() >= kMaxNodesAndEdges) Clear();
}

void GradientRoutes::SendThroughUnhooked(std::uint32_t start, std::int64_t pass) {
  pending_.assign(1, start);
  while (!pending_.empty()) {
    const std::uint32_t index = pending_.back();
    pending_.pop_back();
    if (index == kNone) continue;
    Node& node = nodes_[index];
    if (node.is_hooked || std::exchange(node.reached_in, pass) == pass) continue;
    for (Edge& edge : std::span(edges_).subspan(node.first_edge, node.edge_count)) {
      edge.delivery = {.pass = pass, .sender = node.owner, .is_from_operator = node.is_operator};
      pending_.push_back(edge.target);
    }
  }
}

}  // namespace tensortap
