#include "hooks/native/calls/device_graphs.h"

#include <stdexcept>
#include <utility>
#include <vector>

#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/tape_player.h"
#include "hooks/native/cpython/thread_state.h"
#include "proto/abi/task.h"

namespace tensortap {
namespace {

constexpr char kNotTaped[] =
    "A device graph's replay is not recorded unless its whole capture was recorded, at the same "
    "level and outside a compiler. Capture the graph between start() and stop() in a recorded "
    "step.";
constexpr char kNotAllowed[] =
    "A device graph's replay is not recorded with md5 or xor, at level L2 or state, under "
    "free_benchmark "
    "or without tensortap's CUDA kernel.";

}  // namespace

DeviceGraphs::Graph::~Graph() {
  if (launches.queue.reducer != nullptr) launches.queue.reducer->Retire(std::move(launches.sums));
}

PyObject* DeviceGraphs::HandleBegin(const Invocation& invocation, PyObject* make_capture) {
  PyObject* const object = invocation.arguments().First();
  ForgetDead();
  std::shared_ptr<Graph> graph;
  if (taping_ != nullptr) {
    StopTaping();  // The calls of two captures at once couldn't be told apart.
  } else if (context_.recording() && !ThisThread().compiler_active) {
    context_.Internally([&] { graph = Prepare(object, make_capture); });
  }
  PyObject* const result = invocation.Proceed();
  if (result == nullptr) return nullptr;
  const auto replaced = graphs_.extract(object);
  if (graph == nullptr || taping_ != nullptr || !context_.recording()) return result;
  graphs_[object] = taping_ = graph;
  DeviceBatch& batch = context_.device_batch();
  batch.set_capture(&graph->launches);
  context_.tape().Begin(graph->tape, [&kernel = batch.kernel(), &launches = graph->launches] {
    if (launches.operators == nullptr) return kernel.IsCapturing(launches.device);
    return CallMethod(PyRef(launches.operators), Interned("is_capturing")).get() == Py_True;
  });
  return result;
}

PyObject* DeviceGraphs::HandleEnd(const Invocation& invocation) {
  const std::shared_ptr<Graph> graph = Find(invocation.arguments().First());
  if (graph == nullptr) return invocation.Proceed();
  const bool is_whole = graph == taping_;
  if (is_whole) StopTaping();
  PyObject* const result = invocation.Proceed();
  if (result == nullptr) return nullptr;
  graph->is_whole = is_whole;
  context_.Internally([&] { CallMethod(graph->launches.memory, Interned("end_capture")); });
  return result;
}

PyObject* DeviceGraphs::HandleReplay(const Invocation& invocation) {
  PyObject* const result = invocation.Proceed();
  if (result == nullptr || ThisThread().internal || !context_.recording()) return result;
  context_.Internally([&] {
    context_.memory().Clear();  // A replay may write any tensor, and raises no version.
    if (const char* sentence = Replay(invocation.arguments().First())) {
      const StackNode& stack = stacks_.Capture();
      if (!IsInRecordedRegion(stack)) context_.NoteUnseen(sentence, stack.users_stack_id);
    }
  });
  return result;
}

void DeviceGraphs::StopTaping() {
  context_.tape().End();
  context_.device_batch().set_capture(nullptr);
  taping_ = nullptr;
}

void DeviceGraphs::ForgetDead() {
  // These are freed after the loop, since freeing one may run Python.
  std::vector<std::shared_ptr<Graph>> dead;
  std::erase_if(graphs_, [&](const auto& entry) {
    if (Refers(entry.second->weak_reference, entry.first)) return false;
    dead.push_back(entry.second);
    return true;
  });
}

std::shared_ptr<DeviceGraphs::Graph> DeviceGraphs::Find(PyObject* graph) const {
  const auto found = graphs_.find(graph);
  return found != graphs_.end() && Refers(found->second->weak_reference, graph) ? found->second
                                                                                : nullptr;
}

std::shared_ptr<DeviceGraphs::Graph> DeviceGraphs::Prepare(PyObject* graph,
                                                           PyObject* make_capture) {
  // Fetching the results of the framework's operators would be an error during the capture.
  if (make_capture != Py_None) context_.ReadBackDevices();
  if (!ConfigAllowsTapes() || (stacks_.Capture().flags & kFrameHidesCalls) != 0) return nullptr;
  CudaKernel& kernel = context_.device_batch().kernel();
  auto prepared = std::make_shared<Graph>();
  prepared->weak_reference = PyRef::Checked(PyWeakref_NewRef(graph, nullptr));
  prepared->level = tt_get_setting(context_.session(), TT_SETTING_LEVEL);
  GraphLaunches& launches = prepared->launches;
  if (make_capture != Py_None) {
    launches.memory = launches.operators = Call(make_capture);
    return prepared;
  }
  launches.device = kernel.CurrentDevice();
  if (kernel.IsCapturing(launches.device)) return nullptr;
  launches.queue = kernel.QueueOf(launches.device);
  launches.memory = kernel.NewGraphMemory();
  return launches.queue.reducer == nullptr ? nullptr : prepared;
}

// The configs that this rejects need a tensor's elements, need to run a call again, or record no
// calls.
bool DeviceGraphs::ConfigAllowsTapes() const {
  tt_session* const session = context_.session();
  const int level = tt_get_setting(session, TT_SETTING_LEVEL);
  return tt_get_setting(session, TT_SETTING_CHECKSUMS) == 0 &&
         !IsTrainingCheck(static_cast<Task>(tt_get_setting(session, TT_SETTING_TASK))) &&
         level != TT_LEVEL_KERNELS && level != TT_LEVEL_STATE;
}

const char* DeviceGraphs::Replay(PyObject* graph) {
  if (!ConfigAllowsTapes()) return kNotAllowed;
  CudaKernel& kernel = context_.device_batch().kernel();
  const std::shared_ptr<Graph> taped = Find(graph);
  if (taped == nullptr) return kernel.HasFallenBack() ? kNotAllowed : kNotTaped;
  if (!taped->is_whole || taped->level != tt_get_setting(context_.session(), TT_SETTING_LEVEL)) {
    return kNotTaped;
  }
  if (taped->tape.empty())
    return "A device graph was replayed, but it contains no call of this level.";
  if (taped->launches.operators == nullptr) return ReplayKernel(*taped);
  const GraphLaunches& launches = taped->launches;
  const PyRef replayed = CallMethod(launches.operators, Interned("after_replay"));
  PlayTape(context_, taped->tape, [&](std::uint64_t id, DeviceBatch::Entry& entry) {
    const auto found = launches.reduction_by_id.find(id);
    if (found == launches.reduction_by_id.end()) return;
    context_.Guarded([&] { entry.reduction = Call(replayed, found->second); });
  });
  return nullptr;
}

const char* DeviceGraphs::ReplayKernel(const Graph& graph) {
  CudaKernel& kernel = context_.device_batch().kernel();
  const GraphLaunches& launches = graph.launches;
  if (kernel.IsCapturing(launches.device)) return "A device graph inside another is not recorded.";
  const CudaKernel::Queue queue = kernel.QueueOf(launches.device);
  if (queue.reducer == nullptr) return kNotAllowed;

  std::vector<cuda::Result> results(launches.sums.job_count());
  try {
    WithoutGil([&] { results = queue.reducer->FinishReplay(queue.stream, launches.sums); });
  } catch (const std::runtime_error& error) {
    kernel.FallBack(*queue.reducer, error.what());
  }
  PlayTape(context_, graph.tape, [&](std::uint64_t id, DeviceBatch::Entry& entry) {
    const auto job = launches.job_by_id.find(id);
    if (job != launches.job_by_id.end()) entry.result = results[job->second];
  });
  return nullptr;
}

}  // namespace tensortap
