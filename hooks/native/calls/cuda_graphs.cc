#include "hooks/native/calls/cuda_graphs.h"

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
    "A CUDA graph's replay is not recorded unless its whole capture was recorded, at the same "
    "level and outside a compiler. Capture the graph between start() and stop() in a recorded "
    "step.";
constexpr char kNotAllowed[] =
    "A CUDA graph's replay is not recorded with md5, at level L2 or state, under free_benchmark "
    "or without tensortap's CUDA kernel.";

}  // namespace

CudaGraphs::Graph::~Graph() {
  if (launches.queue.reducer != nullptr) launches.queue.reducer->Retire(std::move(launches.sums));
}

PyObject* CudaGraphs::HandleBegin(const Invocation& invocation) {
  PyObject* const object = invocation.arguments().First();
  ForgetDead();
  std::shared_ptr<Graph> graph;
  if (taping_ != nullptr) {
    StopTaping();  // The calls of two captures at once couldn't be told apart.
  } else if (context_.recording() && !ThisThread().compiler_active) {
    context_.Internally([&] { graph = Prepare(object); });
  }
  PyObject* const result = invocation.Proceed();
  if (result == nullptr) return nullptr;
  const auto replaced = graphs_.extract(object);
  if (graph == nullptr || taping_ != nullptr || !context_.recording()) return result;
  graphs_[object] = taping_ = graph;
  DeviceBatch& batch = context_.device_batch();
  batch.set_capture(&graph->launches);
  context_.tape().Begin(graph->tape, [&kernel = batch.kernel(), device = graph->launches.device] {
    return kernel.IsCapturing(device);
  });
  return result;
}

PyObject* CudaGraphs::HandleEnd(const Invocation& invocation) {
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

PyObject* CudaGraphs::HandleReplay(const Invocation& invocation) {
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

void CudaGraphs::StopTaping() {
  context_.tape().End();
  context_.device_batch().set_capture(nullptr);
  taping_ = nullptr;
}

void CudaGraphs::ForgetDead() {
  // These are freed after the loop, since freeing one may run Python.
  std::vector<std::shared_ptr<Graph>> dead;
  std::erase_if(graphs_, [&](const auto& entry) {
    if (Refers(entry.second->weak_reference, entry.first)) return false;
    dead.push_back(entry.second);
    return true;
  });
}

std::shared_ptr<CudaGraphs::Graph> CudaGraphs::Find(PyObject* graph) const {
  const auto found = graphs_.find(graph);
  return found != graphs_.end() && Refers(found->second->weak_reference, graph) ? found->second
                                                                                : nullptr;
}

std::shared_ptr<CudaGraphs::Graph> CudaGraphs::Prepare(PyObject* graph) {
  if (!ConfigAllowsTapes() || (stacks_.Capture().flags & kFrameHidesCalls) != 0) return nullptr;
  CudaKernel& kernel = context_.device_batch().kernel();
  auto prepared = std::make_shared<Graph>();
  prepared->weak_reference = PyRef::Checked(PyWeakref_NewRef(graph, nullptr));
  prepared->level = tt_get_setting(context_.session(), TT_SETTING_LEVEL);
  GraphLaunches& launches = prepared->launches;
  launches.device = kernel.CurrentDevice();
  if (kernel.IsCapturing(launches.device)) return nullptr;
  launches.queue = kernel.QueueOf(launches.device);
  launches.memory = kernel.NewGraphMemory();
  return launches.queue.reducer == nullptr ? nullptr : prepared;
}

// The configs that this rejects need a tensor's elements, need to run a call again, or record no
// calls.
bool CudaGraphs::ConfigAllowsTapes() const {
  tt_session* const session = context_.session();
  const int level = tt_get_setting(session, TT_SETTING_LEVEL);
  return tt_get_setting(session, TT_SETTING_CHECKSUMS) == 0 &&
         !IsTrainingCheck(static_cast<Task>(tt_get_setting(session, TT_SETTING_TASK))) &&
         level != TT_LEVEL_KERNELS && level != TT_LEVEL_STATE;
}

const char* CudaGraphs::Replay(PyObject* graph) {
  if (!ConfigAllowsTapes()) return kNotAllowed;
  CudaKernel& kernel = context_.device_batch().kernel();
  const std::shared_ptr<Graph> taped = Find(graph);
  if (taped == nullptr) return kernel.HasFallenBack() ? kNotAllowed : kNotTaped;
  if (!taped->is_whole || taped->level != tt_get_setting(context_.session(), TT_SETTING_LEVEL)) {
    return kNotTaped;
  }
  if (taped->tape.empty())
    return "A CUDA graph was replayed, but it contains no call of this level.";
  const GraphLaunches& launches = taped->launches;
  if (kernel.IsCapturing(launches.device)) return "A CUDA graph inside another is not recorded.";
  const CudaKernel::Queue queue = kernel.QueueOf(launches.device);
  if (queue.reducer == nullptr) return kNotAllowed;

  std::vector<cuda::Result> results(launches.sums.job_count());
  try {
    WithoutGil([&] { results = queue.reducer->FinishReplay(queue.stream, launches.sums); });
  } catch (const std::runtime_error& error) {
    kernel.FallBack(*queue.reducer, error.what());
  }
  PlayTape(context_, taped->tape, launches, results);
  return nullptr;
}

}  // namespace tensortap
