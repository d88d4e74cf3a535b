#include "hooks/native/autograd/backward_passes.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "hooks/native/cpython/callback.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

PyObject* GradientAt(PyObject* gradients, std::size_t slot) {
  const auto items = ItemsOf(gradients);
  return slot < items.size() ? items[slot] : Py_None;
}

}  // namespace

BackwardPasses::BackwardPasses(HookContext& context, PyObject* callbacks)
    : context_(context),
      current_pass_(Attribute(callbacks, "current_backward_pass")),
      at_end_of_pass_(Attribute(callbacks, "at_end_of_backward_pass")) {}

void BackwardPasses::OnNode(NodeWatch& watch, PyObject* incoming, PyObject* outgoing) {
  if (!context_.IsRecording(watch.step_serial) || ThisThread().compiler_active) return;
  context_.Internally([&] { Process(watch, incoming, outgoing); });
}

void BackwardPasses::EndAll() {
  while (!open_operators_.empty()) CloseOperator(std::shared_ptr(open_operators_.back()), nullptr);
  while (!passes_.empty()) EndPass(passes_.begin()->first);
}

// This uses indices and copies, since a forward call on another thread may add to `watch`.
void BackwardPasses::Process(NodeWatch& watch, PyObject* incoming, PyObject* outgoing) {
  const NodePosition before_node{.thread = watch.position.thread,
                                 .sequence = watch.position.sequence + 1};
  CloseDownTo(before_node);

  // An enclosing module was added last, and its backward call begins first.
  for (std::size_t count = watch.inlets.size(); count > 0; --count) {
    const NodeWatch::Port port = watch.inlets[count - 1];
    JoinPass(port.module);
    if (!port.module->backward.Needs(port.index)) continue;
    Open(port.module);
    PyObject* const gradient = GradientAt(incoming, port.slot);
    Origin senders;
    TraceGradient({.node = watch.route, .slot = port.slot}, gradient, senders);
    port.module->backward.Receive(port.index, gradient, senders);
  }
  // A module that returned its argument has no nodes of its own.
  if (!watch.inlets.empty()) CloseDownTo(before_node);
  const auto operators = watch.operator_calls;
  for (const auto& backward : std::views::reverse(operators)) {
    if (outgoing == nullptr || backward->record.values == nullptr)
      OpenOperator(backward, watch.route, incoming);
  }
  if (outgoing == nullptr) return;

  SendAlongRoutes(watch, outgoing);
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (std::size_t index = 0; index < watch.api_calls.size(); ++index) {
    tt_call call = watch.api_calls[index];
    watch.api_calls[index].flags = TT_CALL_IS_REPEAT;
    ReportApiCall(call, watch.route, incoming, outgoing);
  }
  for (const auto& backward : operators) CloseOperator(backward, outgoing);
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (std::size_t index = 0; index < watch.outlets.size(); ++index) {
    const NodeWatch::Port port = watch.outlets[index];
    JoinPass(port.module);
    Open(port.module);
    SendThroughOutlet(watch.route, port, GradientAt(outgoing, port.slot));
  }
  CloseDownTo(watch.position);
}

void BackwardPasses::AddGradient(Description& into, Inbox inbox, PyObject* gradient,
                                 TensorDescriber::Content content) {
  Origin senders;
  TraceGradient(inbox, gradient, senders);
  into.senders = &senders;
  context_.walker().Add(into, gradient, content);
  into.senders = nullptr;
}

void BackwardPasses::TraceGradient(Inbox inbox, PyObject* gradient, Origin& senders) {
  if (gradient == Py_None) return;
  const std::int64_t pass = ToInteger(Call(current_pass_));
  routes_.Trace(inbox, pass, context_.memory().storages().KeyOfValues(gradient), senders);
}

void BackwardPasses::AddIncoming(Description& into, RouteNode node, PyObject* incoming,
                                 TensorDescriber::Content content) {
  const auto gradients = ItemsOf(incoming);
  tt_begin_list(into.values.get());
  for (std::size_t slot = 0; slot < gradients.size(); ++slot) {
    AddGradient(into, {.node = node, .slot = slot}, gradients[slot], content);
  }
  tt_end(into.values.get());
}

void BackwardPasses::AddOutgoing(Description& into, const tt_call& call, PyObject* outgoing,
                                 CallTensors& tensors, TensorDescriber::Content content) {
  context_.Guarded([&] { context_.effects().Exit(call, outgoing, nullptr, tensors); });
  if (HookContext::BeginSection(into, call, TT_SECTION_OUTPUT)) {
    context_.walker().Add(into, outgoing, content);
  }
  context_.Guarded([&] { context_.effects().Finish(call, tensors); });
}

bool BackwardPasses::HasOwnersRecord(const NodeWatch& watch) const {
  const auto owns = [&](const tt_call& call) { return routes_.IsOwner(watch.route, call); };
  return std::ranges::any_of(watch.api_calls, owns) ||
         std::ranges::any_of(watch.operator_calls, owns, &OperatorBackward::call);
}

void BackwardPasses::SendAlongRoutes(const NodeWatch& watch, PyObject* outgoing) {
  const std::int64_t pass = ToInteger(Call(current_pass_));
  const bool is_recorded = HasOwnersRecord(watch);
  const auto gradients = ItemsOf(outgoing);
  std::size_t result = 0;
  for (std::size_t edge = 0; edge < gradients.size(); ++edge) {
    if (gradients[edge] == Py_None) continue;
    const std::uint64_t key = context_.memory().storages().KeyOfValues(gradients[edge]);
    routes_.Send(watch.route, edge, pass, key, is_recorded ? result++ : TT_UNKNOWN_RESULT);
  }
}

// A node's outlets are listed from the innermost call outwards. Each call is told who sent the
// gradient, and then stands as its sender, unless that is an operator inside the call.
void BackwardPasses::SendThroughOutlet(RouteNode node, const NodeWatch::Port& port,
                                       PyObject* gradient) {
  ModuleBackward& backward = port.module->backward;
  const GradientRoutes::Delivery* const sent = routes_.DeliveryOf(node, port.slot);
  const tt_producer sender = sent == nullptr ? tt_producer{} : sent->sender;
  const tt_producer own = backward.Send(port.index, gradient, sender);
  GradientRoutes::Delivery* const delivery = routes_.DeliveryOf(node, port.slot);
  if (delivery != nullptr && !TapeWriter::IsTapedIndex(own.index) &&
      (!delivery->is_from_operator || AreSameCall(sender, own))) {
    delivery->sender = own;
    // Where operators are recorded, the innermost call stays the sender, as a compiled region does.
    delivery->is_from_operator = context_.memory().sees_operators();
  }
}

void BackwardPasses::ReportApiCall(tt_call& call, RouteNode node, PyObject* incoming,
                                   PyObject* outgoing) {
  context_.BeginCall(call);
  Description description = context_.NewDescription(call.wanted);
  if (HookContext::BeginSection(description, call, TT_SECTION_INPUT)) {
    AddIncoming(description, node, incoming);
  }
  context_.SendEnter(call, description);
  context_.EndCall(call);
  CallTensors tensors;
  if (!description.is_taped) context_.effects().EnterNode(incoming, tensors);
  description.lists_producers = false;
  AddOutgoing(description, call, outgoing, tensors);
  context_.SendExit(call, description);
}

void BackwardPasses::OpenOperator(const std::shared_ptr<OperatorBackward>& backward, RouteNode node,
                                  PyObject* incoming) {
  CloseOperator(backward, nullptr);  // The node may have raised in an earlier pass.
  tt_call call = backward->call;
  context_.BeginCall(call);
  Description record = context_.NewDescription(call.wanted);
  if (HookContext::BeginSection(record, call, TT_SECTION_INPUT)) {
    AddIncoming(record, node, incoming, backward->content);
  }
  context_.SendEnter(call, record);
  backward->tensors = {};
  if (!record.is_taped) context_.effects().EnterNode(incoming, backward->tensors);
  record.lists_producers = backward->runs_user_code;
  backward->call = call;
  backward->record = std::move(record);
  open_operators_.push_back(backward);
}

void BackwardPasses::CloseOperator(const std::shared_ptr<OperatorBackward>& backward,
                                   PyObject* outgoing) {
  if (std::erase(open_operators_, backward) == 0) return;
  Description record = std::exchange(backward->record, {});
  tt_call call = backward->call;
  backward->call.flags = TT_CALL_IS_REPEAT;
  context_.EndCall(call);
  if (outgoing != nullptr)
    AddOutgoing(record, call, outgoing, backward->tensors, backward->content);
  context_.SendExit(call, record);
}

void BackwardPasses::JoinPass(const std::shared_ptr<WatchedModule>& module) {
  const std::int64_t pass = ToInteger(Call(current_pass_));
  if (module->pass == pass) return;
  if (module->pass) {
    // The module's previous pass raised, or the current pass runs inside that one.
    CloseWhere([&](const WatchedModule& candidate) { return &candidate == module.get(); });
    module->backward.Reset();
  }
  module->pass = pass;
  const auto [members, is_new] = passes_.try_emplace(pass);
  members->second.push_back(module);
  if (!is_new) return;
  Call(at_end_of_pass_, MakeCallback([this, pass](std::span<PyObject* const> /*unused*/) {
         context_.Internally([&] { EndPass(pass); });
       }));
}

void BackwardPasses::Open(const std::shared_ptr<WatchedModule>& module) {
  if (module->backward.open()) return;
  open_.push_back(module);
  module->backward.Open();
}

void BackwardPasses::CloseDownTo(NodePosition position) {
  CloseWhere([&](const WatchedModule& module) {
    return module.last_node.thread == position.thread &&
           module.last_node.sequence >= position.sequence && module.backward.drained();
  });
}

// Closes children before their parents. The search restarts after each call, since closing one lets
// other threads run.
template <typename Condition>
void BackwardPasses::CloseWhere(Condition condition) {
  while (true) {
    auto latest = open_.end();
    for (auto each = open_.begin(); each != open_.end(); ++each) {
      if (condition(**each) && (latest == open_.end() || (*each)->serial > (*latest)->serial))
        latest = each;
    }
    if (latest == open_.end()) return;
    const std::shared_ptr<WatchedModule> module = std::move(*latest);
    open_.erase(latest);
    module->backward.Close();
  }
}

void BackwardPasses::EndPass(std::int64_t pass) {
  const auto members = passes_.extract(pass);
  if (members.empty()) return;
  CloseWhere([&](const WatchedModule& module) { return module.pass == pass; });
  for (const std::shared_ptr<WatchedModule>& module : members.mapped()) {
    if (module->pass != pass) continue;
    module->pass.reset();
    module->backward.Reset();
  }
}

}  // namespace tensortap
