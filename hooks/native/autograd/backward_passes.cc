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
    port.module->backward.Receive(port.index, GradientAt(incoming, port.slot));
  }
  // A module that returned its argument has no nodes of its own.
  if (!watch.inlets.empty()) CloseDownTo(before_node);
  const auto operators = watch.operator_calls;
  for (const auto& backward : std::views::reverse(operators)) {
    if (outgoing == nullptr || backward->record.values == nullptr) OpenOperator(backward, incoming);
  }
  if (outgoing == nullptr) return;

  // NOLINTNEXTLINE(modernize-loop-convert)
  for (std::size_t index = 0; index < watch.api_calls.size(); ++index) {
    tt_call call = watch.api_calls[index];
    watch.api_calls[index].flags = TT_CALL_IS_REPEAT;
    ReportApiCall(call, incoming, outgoing);
  }
  for (const auto& backward : operators) CloseOperator(backward, outgoing);
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (std::size_t index = 0; index < watch.outlets.size(); ++index) {
    const NodeWatch::Port port = watch.outlets[index];
    JoinPass(port.module);
    Open(port.module);
    port.module->backward.Send(port.index, GradientAt(outgoing, port.slot));
  }
  CloseDownTo(watch.position);
}

void BackwardPasses::ReportApiCall(tt_call& call, PyObject* incoming, PyObject* outgoing) {
  context_.BeginCall(call);
  Description description = context_.NewDescription(call.wanted);
  if (HookContext::BeginSection(description, call, TT_SECTION_INPUT)) {
    context_.walker().Add(description, incoming);
  }
  context_.SendEnter(call, description);
  context_.EndCall(call);
  if (HookContext::BeginSection(description, call, TT_SECTION_OUTPUT)) {
    context_.walker().Add(description, outgoing);
  }
  context_.SendExit(call, description);
}

void BackwardPasses::OpenOperator(const std::shared_ptr<OperatorBackward>& backward, PyObject* incoming) {
  CloseOperator(backward, nullptr);  // The node may have raised in an earlier pass.
  tt_call call = backward->call;
  context_.BeginCall(call);
  Description record = context_.NewDescription(call.wanted);
  if (HookContext::BeginSection(record, call, TT_SECTION_INPUT)) {
    context_.walker().Add(record, incoming, backward->content);
  }
  context_.SendEnter(call, record);
  backward->call = call;
  backward->record = std::move(record);
  open_operators_.push_back(backward);
}

void BackwardPasses::CloseOperator(const std::shared_ptr<OperatorBackward>& backward, PyObject* outgoing) {
  if (std::erase(open_operators_, backward) == 0) return;
  Description record = std::exchange(backward->record, {});
  tt_call call = backward->call;
  backward->call.flags = TT_CALL_IS_REPEAT;
  context_.EndCall(call);
  if (outgoing != nullptr && HookContext::BeginSection(record, call, TT_SECTION_OUTPUT)) {
    context_.walker().Add(record, outgoing, backward->content);
  }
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
