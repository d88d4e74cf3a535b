#include "hooks/native/calls/cuda_graphs.h"

#include <stdexcept>
#include <utility>
#include <vector>

#include "hooks/native/calls/tape_player.h"
#include "hooks/native/cpython/thread_state.h"
#include "proto/abi/task.h"

namespace tensortap {
namespace {

constexpr char kNotTaped[] =
    "A CUDA graph's replay is not recorded unless its whole capture was, at the same level and "
    "outside a compiler. Capture it between start() and stop() in a recorded step.";
constexpr char kNotAllowed[] =
    "A CUDA graph's replay is not recorded with md5, at level L2, under free_benchmark or without "
    "tensortap's CUDA kernel.";

}  // namespace

CudaGraphs::Graph::~Graph() {
  if (readings.queue.reducer != nullptr) readings.queue.reducer->Retire(std::move(readings.sums));
}

PyObject* CudaGraphs::HandleBegin(const Invocation& invocation) {
  PyObject* const object = invocation.arguments().First();
  ForgetDead();
  std::shared_ptr<Graph> graph;
  if (taping_ != nullptr) {
    StopTaping();  // The calls of two captures at once couldn't be told apart.
  } else if (reporter_.recording() && !ThisThread().compiler_active) {
    reporter_.Internally([&] { graph = Prepare(object); });
  }
  PyObject* const result = invocation.Proceed();
  if (result == nullptr) return nullptr;
  const auto replaced = graphs_.extract(object);
  if (graph == nullptr || taping_ != nullptr || !reporter_.recording()) return result;
  graphs_[object] = taping_ = graph;
  DeviceBatch& batch = reporter_.device_batch();
  batch.set_capture(&graph->readings);
  reporter_.tape().Begin(graph->tape, [&kernel = batch.kernel(), device = graph->readings.device] {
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
  reporter_.Internally([&] { CallMethod(graph->readings.memory, Interned("end_capture")); });
  return result;
}

PyObject* CudaGraphs::HandleReplay(const Invocation& invocation) {
  PyObject* const result = invocation.Proceed();
  if (result == nullptr || ThisThread().internal || !reporter_.recording()) return result;
  reporter_.Internally([&] {
    if (const char* sentence = Replay(invocation.arguments().First())) {
      reporter_.NoteUnseen(sentence, stacks_.Capture().users_stack_id);
    }
  });
  return result;
}

void CudaGraphs::StopTaping() {
  reporter_.tape().End();
  reporter_.device_batch().set_capture(nullptr);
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
  CudaKernel& kernel = reporter_.device_batch().kernel();
  auto prepared = std::make_shared<Graph>();
  prepared->weak_reference = PyRef::Checked(PyWeakref_NewRef(graph, nullptr));
  prepared->level = tt_get_setting(reporter_.session(), TT_SETTING_LEVEL);
  GraphReadings& readings = prepared->readings;
  readings.device = kernel.CurrentDevice();
  if (kernel.IsCapturing(readings.device)) return nullptr;
  readings.queue = kernel.QueueOf(readings.device);
  readings.memory = kernel.NewGraphMemory();
  return readings.queue.reducer == nullptr ? nullptr : prepared;
}

// The configs that this rejects need a tensor's elements, or need to run a call again.
bool CudaGraphs::ConfigAllowsTapes() const {
  tt_session* const session = reporter_.session();
  return tt_get_setting(session, TT_SETTING_CHECKSUMS) == 0 &&
         !IsTrainingCheck(static_cast<Task>(tt_get_setting(session, TT_SETTING_TASK))) &&
         tt_get_setting(session, TT_SETTING_LEVEL) != TT_LEVEL_KERNELS;
}

const char* CudaGraphs::Replay(PyObject* graph) {
  if (!ConfigAllowsTapes()) return kNotAllowed;
  CudaKernel& kernel = reporter_.device_batch().kernel();
  const std::shared_ptr<Graph> taped = Find(graph);
  if (taped == nullptr) return kernel.HasFallenBack() ? kNotAllowed : kNotTaped;
  if (!taped->is_whole || taped->level != tt_get_setting(reporter_.session(), TT_SETTING_LEVEL)) {
    return kNotTaped;
  }
  if (taped->tape.empty()) return "A CUDA graph was replayed that has no call of this level.";
  const GraphReadings& readings = taped->readings;
  if (kernel.IsCapturing(readings.device)) return "A CUDA graph inside another is not recorded.";
  const CudaKernel::Queue queue = kernel.QueueOf(readings.device);
  if (queue.reducer == nullptr) return kNotAllowed;

  std::vector<cuda::Result> results(readings.sums.job_count());
  try {
    WithoutGil([&] { results = queue.reducer->FinishReplay(queue.stream, readings.sums); });
  } catch (const std::runtime_error& error) {
    kernel.GiveUp(*queue.reducer, error.what());
  }
  PlayTape(reporter_, taped->tape, readings, results);
  return nullptr;
}

}  // namespace tensortap
