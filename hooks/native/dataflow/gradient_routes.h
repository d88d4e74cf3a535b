// Knows which backward call sent each gradient, from a copy of the autograd graph's edges.
//
// The copy is made during the forward pass, and refers to no node. In a backward pass, a node that
// has a hook reports what it sends. A node without one is taken to send a gradient along each of
// its edges once it has been sent one. So a branch that doesn't run in a pass is never named.
//
// Threading: no method runs Python code. Any method ignores a node that has been forgotten.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/dataflow/origin.h"

namespace tensortap {

// No two nodes in a process get the same number, and none gets 0.
using RouteNode = std::uint64_t;

// An inbox is where one of a node's incoming gradients arrives.
struct Inbox {
  RouteNode node = 0;
  std::size_t slot = 0;
};

class GradientRoutes {
 public:
  // Describes what went along one edge.
  struct Delivery {
    std::int64_t pass = std::numeric_limits<std::int64_t>::min();
    tt_producer sender{};
    std::uint64_t gradient = 0;  // This is the gradient's Storages::KeyOfValues, if it was seen.
    bool is_from_operator = false;
  };

  GradientRoutes() { Clear(); }

  [[nodiscard]] bool Has(RouteNode node) const { return node - first_ < nodes_.size(); }
  // `owner` is a backward call, or a text with the node's own name.
  RouteNode Add(const tt_producer& owner, bool is_operator);
  // Returns the node that has this key, such as a leaf's address. It is 0 until the caller sets it.
  RouteNode& NodeWithKey(std::uint64_t key) { return keyed_[key]; }
  void SetOwner(RouteNode node, const tt_producer& owner, bool is_operator);
  // A target's `node` is 0 if no gradient goes that way.
  void SetEdges(RouteNode node, std::span<const Inbox> targets);
  [[nodiscard]] bool IsOwner(RouteNode node, const tt_call& call) const {
    return Has(node) && AreSameCall(nodes_[node - first_].owner, ResultOf(call, 0));
  }
  void MarkHooked(RouteNode node);
  [[nodiscard]] bool IsHooked(RouteNode node) const {
    return Has(node) && nodes_[node - first_].is_hooked;
  }

  // Reports what a hooked node sent along one edge. `result` is the gradient's place in the record
  // of the node's owner.
  void Send(RouteNode node, std::size_t edge, std::int64_t pass, std::uint64_t gradient,
            std::size_t result);
  // Returns the latest delivery along an edge, or null. It is valid until the routes next change.
  Delivery* DeliveryOf(RouteNode node, std::size_t edge);
  // Adds the senders of the gradient that has arrived in this pass.
  void Trace(Inbox inbox, std::int64_t pass, std::uint64_t gradient, Origin& origin) const;

  void Clear();
  // Forgets every node if there are too many. Call this before each walk.
  void MakeRoom();

 private:
  static constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

  struct Node {
    tt_producer owner;
    bool is_operator = false;
    bool is_hooked = false;
    std::uint32_t first_edge = 0;
    std::uint32_t edge_count = 0;
    std::uint32_t latest_incoming = kNone;
    std::int64_t reached_in = std::numeric_limits<std::int64_t>::min();
  };
  struct Edge {
    std::uint32_t target = kNone;
    std::uint32_t slot = 0;
    std::uint32_t earlier_incoming = kNone;  // This is the next edge that has the same target.
    Delivery delivery;
  };

  void SendThroughUnhooked(std::uint32_t start, std::int64_t pass);

  RouteNode first_ = 0;
  std::vector<Node> nodes_;
  std::vector<Edge> edges_;
  std::unordered_map<std::uint64_t, RouteNode> keyed_;
  std::vector<std::uint32_t> pending_;
};

}  // namespace tensortap
