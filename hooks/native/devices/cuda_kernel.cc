#include "hooks/native/devices/cuda_kernel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "client/cuda/gpu.h"
#include "client/cuda/plan.h"

namespace tensortap {
namespace {

// The tolerance allows for the framework summing in another order. The samples' values are near 1.
bool Agree(const Statistics& ours, const Statistics& theirs) {
  const auto close = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           std::abs(a - b) <= 1e-2 + (1e-5 * std::abs(b));
  };
  const auto same = [&](Extreme a, Extreme b) {
    return a.unsigned_integer == b.unsigned_integer || (std::isnan(a.real) && std::isnan(b.real));
  };
  return same(ours.max, theirs.max) && same(ours.min, theirs.min) &&
         close(ours.mean, theirs.mean) && close(ours.norm, theirs.norm) &&
         ours.nan_count == theirs.nan_count && ours.inf_count == theirs.inf_count &&
         ours.zero_count == theirs.zero_count &&
         std::ranges::equal(ours.sketch, theirs.sketch, close);
}

}  // namespace

CudaKernel::CudaKernel(TensorReader& reader, const FrameworkReduction& framework,
                       PyObject* callbacks)
    : reader_(reader),
      framework_(framework),
      cuda_(Attribute(callbacks, "cuda")),
      current_stream_(cuda_.is_none() ? PyRef() : Attribute(cuda_, "current_stream")) {}

bool CudaKernel::IsCapturing(int device) {
  if (cuda_.is_none()) return false;
  const auto found = devices_.find(device);
  if (found != devices_.end() && found->second.usable) {
    return found->second.reducer->gpu().IsCapturing(StreamOf(device));
  }
  return CallMethod(cuda_, Interned("is_capturing"), FromInteger(device)).get() == Py_True;
}

CudaKernel::Queue CudaKernel::QueueOf(int device) {
  if (cuda_.is_none()) return {};
  // While one thread opens a GPU, the others find it unusable.
  const auto [entry, is_new] = devices_.try_emplace(device);
  if (is_new && Attribute(cuda_, "wants_kernel").get() == Py_True) Open(device, entry->second);
  if (!entry->second.usable) return {};
  const Queue queue{.reducer = entry->second.reducer.get(), .stream = StreamOf(device)};
  if (queue.stream != nullptr && entry->second.streams_seen.insert(queue.stream).second &&
      CallMethod(cuda_, Interned("owns_current_stream"), FromInteger(device)).get() == Py_True) {
    WithoutGil([&] { queue.reducer->NoteLasting(queue.stream); });
  }
  return queue;
}

bool CudaKernel::Plan(const Queue& queue, const TensorFacts& facts, cuda::Job& job) {
  const TensorView view = {.data = facts.cuda_data,
                           .type = static_cast<ElementType>(facts.view.element_type),
                           .rank = facts.view.rank,
                           .shape = facts.view.shape,
                           .strides = facts.view.strides,
                           .origin = facts.view.origin};
  return queue.reducer != nullptr &&
         cuda::PlanJob(view, queue.reducer->gpu().max_blocks(), job, facts.is_weight());
}

void CudaKernel::Wait() {
  for (const auto& [ordinal, device] : devices_) {
    if (device.reducer == nullptr) continue;
    cuda::Reducer& reducer = *device.reducer;
    try {
      WithoutGil([&reducer] { reducer.Wait(); });
    } catch (const std::runtime_error& error) {
      FallBack(reducer, error.what());
    }
  }
}

void CudaKernel::FallBack(const cuda::Reducer& reducer, const char* reason) {
  for (auto& [ordinal, device] : devices_) {
    if (device.reducer.get() == &reducer && std::exchange(device.usable, false)) {
      Warn(ordinal, reason);
    }
  }
}

cuda::Stream CudaKernel::StreamOf(int device) const {
  return reinterpret_cast<cuda::Stream>(ToInteger(Call(current_stream_, FromInteger(device))));
}

void CudaKernel::Open(int ordinal, Device& device) {
  try {
    std::unique_ptr<cuda::Gpu> gpu;
    WithoutGil([&] { gpu = cuda::OpenGpu(ordinal); });
    device.reducer = std::make_unique<cuda::Reducer>(std::move(gpu));
    Check(ordinal, *device.reducer);
    device.usable = true;
  } catch (const std::runtime_error& error) {
    Warn(ordinal, error.what());
  } catch (const PythonError&) {
    const PyRef error = TakeError();
    Warn(ordinal, (std::string("its check raised ") + Py_TYPE(error.get())->tp_name).c_str());
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error);
    throw;
  }
}

void CudaKernel::Check(int ordinal, cuda::Reducer& reducer) {
  const PyRef samples = CallMethod(cuda_, Interned("samples"), FromInteger(ordinal));
  const Queue queue = {.reducer = &reducer, .stream = StreamOf(ordinal)};
  std::vector<cuda::Result> ours;
  std::vector<PyRef> reductions;
  for (PyObject* sample : ItemsOf(samples)) {
    TensorFacts facts;
    for (const bool is_weight : {false, true}) {
      const bool is_plain = reader_.ReadPlain(sample, facts);
      facts.labels.flags = is_weight ? TT_TENSOR_IS_WEIGHT : 0;
      cuda::Job job;
      if (!is_plain || !Plan(queue, facts, job)) {
        throw std::runtime_error("it could not read its test samples");
      }
      const cuda::Job* const jobs[] = {&job};
      reducer.Reduce(queue.stream, jobs, {&ours.emplace_back(), 1});
      reductions.push_back(framework_.Begin(sample, Py_None, is_weight));
    }
  }
  WithoutGil([&] { reducer.Wait(); });
  const std::vector<WeightStatistics> theirs = framework_.ReadBack(reductions);
  for (std::size_t index = 0; index < ours.size(); ++index) {
    if (ours[index].Peek() == nullptr || !Agree(*ours[index].Peek(), theirs.at(index).statistics) ||
        ours[index].checksum() != theirs[index].checksum) {
      throw std::runtime_error("it disagrees with the framework on sample " +
                               std::to_string(index / 2));
    }
  }
}

void CudaKernel::Warn(int ordinal, const char* reason) const {
  CallMethod(cuda_, Interned("warn_of_fallback"), FromInteger(ordinal),
             PyRef::Checked(PyUnicode_DecodeFSDefault(reason)));
}

}  // namespace tensortap
