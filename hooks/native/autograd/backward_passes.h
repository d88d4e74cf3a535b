// Records backward calls as the hooks on graph nodes fire.
//
// Autograd runs the nodes that one thread made in falling order of their sequence numbers. So a
// module's backward call is over once its oldest hooked node, or any older one, has run, and its
// contributions to its arguments' gradients have been passed on. The end of the backward pass
// closes any call that is still open.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/autograd/module_backward.h"
#include "hooks/native/calls/hook_context.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/dataflow/gradient_routes.h"

namespace tensortap {

// Each thread numbers its own nodes, so sequence numbers can be compared only within one thread.
struct NodePosition {
  std::uint64_t thread = 0;
  std::uint64_t sequence = 0;
};

struct WatchedModule {
  ModuleBackward backward;
  NodePosition last_node;
  std::uint64_t serial;  // Serials rise in the order in which the forward calls began.
  std::optional<std::int64_t> pass;
};

// Holds the backward call of an operator that msprobe leaves out. If its node runs the user's code,
// the call begins before the node does, and so encloses the calls that this code makes.
struct OperatorBackward {
  tt_call call{};
  TensorDescriber::Content content = TensorDescriber::Content::kMeaningful;
  bool runs_user_code = false;
  CallTensors tensors;
  Description record;  // This has values only while the call is open.
};

// Lists what one hook records when its node runs.
struct NodeWatch {
  struct Port {
    std::shared_ptr<WatchedModule> module;
    std::size_t index;  // This selects one of the module's inlets or outlets.
    std::size_t slot;   // This selects one of the node's incoming or outgoing gradients.
  };

  std::uint64_t step_serial = 0;
  NodePosition position;
  RouteNode route = 0;
  std::vector<tt_call> api_calls;
  std::vector<std::shared_ptr<OperatorBackward>> operator_calls;
  std::vector<Port> inlets;
  std::vector<Port> outlets;
};

class BackwardPasses {
 public:
  BackwardPasses(HookContext& context, PyObject* callbacks);

  // `outgoing` is null for a hook that runs before the node. This function doesn't throw.
  void OnNode(NodeWatch& watch, PyObject* incoming, PyObject* outgoing);

  GradientRoutes& routes() { return routes_; }
  // Describes a gradient that has arrived in the running pass, with the calls that sent it.
  void AddGradient(Description& into, Inbox inbox, PyObject* gradient,
                   TensorDescriber::Content content = TensorDescriber::Content::kMeaningful);

  // Closes every open call. Call this inside HookContext::Internally.
  void EndAll();

 private:
  void Process(NodeWatch& watch, PyObject* incoming, PyObject* outgoing);
  void OpenOperator(const std::shared_ptr<OperatorBackward>& backward, RouteNode node,
                    PyObject* incoming);
  // A null `outgoing` means that the node raised.
  void CloseOperator(const std::shared_ptr<OperatorBackward>& backward, PyObject* outgoing);
  void TraceGradient(Inbox inbox, PyObject* gradient, Origin& senders);
  void AddIncoming(Description& into, RouteNode node, PyObject* incoming,
                   TensorDescriber::Content content = TensorDescriber::Content::kMeaningful);
  // Describes the gradients that leave a node, and reports their memory as written by `call`.
  void AddOutgoing(Description& into, const tt_call& call, PyObject* outgoing, CallTensors& tensors,
                   TensorDescriber::Content content = TensorDescriber::Content::kMeaningful);
  // Returns whether the node's gradients are the backward record of the call that made the node.
  [[nodiscard]] bool HasOwnersRecord(const NodeWatch& watch) const;
  void SendAlongRoutes(const NodeWatch& watch, PyObject* outgoing);
  void SendThroughOutlet(RouteNode node, const NodeWatch::Port& port, PyObject* gradient);
  void ReportApiCall(tt_call& call, RouteNode node, PyObject* incoming, PyObject* outgoing);
  void JoinPass(const std::shared_ptr<WatchedModule>& module);
  void Open(const std::shared_ptr<WatchedModule>& module);
  // Closes the calls that are over once every node at `position` or later has run.
  void CloseDownTo(NodePosition position);
  template <typename Condition>
  void CloseWhere(Condition condition);
  void EndPass(std::int64_t pass);

  HookContext& context_;
  PyRef current_pass_;
  PyRef at_end_of_pass_;
  GradientRoutes routes_;
  std::vector<std::shared_ptr<WatchedModule>> open_;
  std::vector<std::shared_ptr<OperatorBackward>> open_operators_;
  std::map<std::int64_t, std::vector<std::shared_ptr<WatchedModule>>> passes_;
};

}  // namespace tensortap
