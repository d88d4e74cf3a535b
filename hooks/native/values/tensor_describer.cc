#include "hooks/native/values/tensor_describer.h"

#include <cstddef>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "proto/abi/lack_kinds.h"

namespace tensortap {
namespace {

// These are the fields of tensortap._core.native_callbacks.Inspection, in order.
enum Field : std::uint8_t { kType, kDtype, kShape, kRequiresGrad, kSource, kOrigin, kDetails };

std::size_t ByteCount(const tt_tensor& view) {
  return std::accumulate(view.shape, view.shape + view.rank, tt_element_size(view.element_type),
                         std::multiplies<>());
}

// The task overflow_check saves a tensor only once it knows that the record is kept.
std::uint64_t PayloadDueNow(const Description& into, const TensorFacts& facts) {
  return into.deferred == nullptr ? facts.labels.payload : 0;
}

// Returns the reason not to measure a tensor with this content, or null.
const char* ReasonToSkip(TensorDescriber::Content content) {
  switch (content) {
    case TensorDescriber::Content::kViewed:
      return kViewReason;
    case TensorDescriber::Content::kUnread:
      return kUnreadReason;
    case TensorDescriber::Content::kPending:
      return kPendingReason;
    default:
      return nullptr;
  }
}

// Returns a new dict. `second` may be null.
PyRef Merged(PyObject* first, PyObject* second) {
  PyRef merged = PyRef::Checked(PyDict_Copy(first));
  if (second != nullptr && PyDict_Update(merged, second) != 0) throw PythonError();
  return merged;
}

// The array that `tensor.numpy()` returns lies in the memory of its `base`, which is a tensor.
bool IsArrayOverUnwrittenMemory(MemoryMap& memory, PyObject* array) {
  const PyRef base = Attribute(array, "base");
  Storages& storages = memory.storages();
  PlacedTensor placed{.identity = storages.Identify(base, base)};
  if (!memory.Has(placed.identity.storage) || !storages.FindRegion(base, nullptr, placed.region)) {
    return false;
  }
  Origin origin;
  memory.Trace(placed, origin);
  return origin.is_unwritten;
}

void AddWithoutStatistics(Description& into, TensorFacts& facts) {
  facts.view.data = nullptr;
  facts.view.element_type = TT_UNKNOWN;
  tt_add_tensor(into.values.get(), &facts.view, &facts.labels);
}

}  // namespace

TensorDescriber::TensorDescriber(tt_session* session, TensorReader& reader, MemoryMap& memory,
                                 PyObject* callbacks, std::function<void()> on_error)
    : session_(session),
      reader_(reader),
      memory_(memory),
      on_error_(std::move(on_error)),
      inspect_(Attribute(callbacks, "inspect")),
      refusal_(Interned("refusal")),
      held_bytes_(Interned("held_bytes")),
      treat_host_as_device_(Attribute(callbacks, "treat_host_as_device").get() == Py_True),
      saver_(session, reader, callbacks),
      host_(session, reader),
      device_batch_(session, reader, saver_, callbacks) {}

PyRef TensorDescriber::Add(Description& into, PyObject* tensor, bool may_be_plain, Content content,
                           PyObject* labels) {
  TensorFacts facts;
  Subject subject;
  if (may_be_plain && reader_.ReadPlain(tensor, facts)) {
    subject.source = PyRef::Share(tensor);
  } else {
    subject = Inspect(tensor, facts);
  }
  Origin origin;
  // A tape's calls get their numbers only when it is replayed, so its records have no edges.
  if (!into.is_taped) Trace(into, tensor, subject.source, facts, origin);
  if (cut_ != nullptr && !into.is_state) Cut(subject, facts);
  if (facts.on_device && device_batch_.overfull()) {
    subject.source = {};
    SetReason(subject, "one call has too many device tensors");
  }
  if (into.is_taped) {
    const bool has_elements = subject.source != nullptr && ByteCount(facts.view) != 0;
    if (const char* reason = has_elements ? device_batch_.WhyNotInGraph(facts) : nullptr) {
      subject.source = {};
      SetReason(subject, reason);
    }
  } else if (facts.on_device && device_batch_.IsCapturing(facts)) {
    subject.source = {};
    SetReason(subject, "a CUDA graph was being captured");
  }
  if (const char* reason = ReasonToSkip(content)) {
    subject.source = {};
    SetReason(subject, reason);
  }
  if (content == Content::kUninitialised) SetReason(subject, "uninitialised");
  if (content == Content::kWeight) facts.labels.flags |= TT_TENSOR_IS_WEIGHT;
  if (labels != nullptr) subject.details = Merged(labels, subject.details);
  if (subject.details != nullptr) facts.labels.flags |= TT_TENSOR_HAS_DETAILS;

  if (subject.source == nullptr) {
    AddWithoutStatistics(into, facts);
  } else {
    Measure(into, subject, facts, content);
  }
  for (const tt_producer& producer : origin.producers()) {
    tt_add_producer(into.values.get(), &producer);
  }
  return std::move(subject.details);
}

void TensorDescriber::Cut(Subject& subject, TensorFacts& facts) {
  if ((facts.labels.flags & TT_TENSOR_IS_ARRAY) != 0) return;
  const PyRef whole_shape = TupleOf({facts.view.shape, static_cast<std::size_t>(facts.view.rank)});
  const PyRef answer =
      Call(PyRef(cut_), subject.source == nullptr ? Py_None : subject.source.get(), whole_shape);
  if (answer.is_none()) return;
  const auto shape_and_part = ItemsOf(answer);
  const tt_tensor_labels labels = facts.labels;
  const std::int64_t* const origin = facts.view.origin;
  if (subject.source == nullptr) {
    ReadIntegers(shape_and_part[0], facts.shape);
    facts.view.shape = facts.shape.data();
  } else if (reader_.ReadPlain(shape_and_part[1], facts)) {
    subject.source = PyRef::Share(shape_and_part[1]);
  } else {
    throw std::runtime_error("a tensor's slice can't be read");
  }
  facts.labels = labels;
  facts.view.origin = origin;
  SetDetail(subject, "sliced_from", whole_shape);
}

void TensorDescriber::Trace(const Description& into, PyObject* tensor, PyObject* plain,
                            TensorFacts& facts, Origin& origin) {
  if (plain != nullptr && !memory_.empty()) {
    Storages& storages = memory_.storages();
    PlacedTensor placed{.identity = storages.Identify(tensor, plain)};
    if (memory_.Has(placed.identity.storage) && storages.FindRegion(plain, &facts, placed.region)) {
      memory_.Trace(placed, origin);
    }
  }
  if ((facts.labels.flags & TT_TENSOR_IS_ARRAY) != 0 && !memory_.empty()) {
    origin.is_unwritten |= IsArrayOverUnwrittenMemory(memory_, tensor);
  }
  if (origin.is_unwritten) facts.labels.flags |= TT_TENSOR_IS_UNWRITTEN;
  if (!into.lists_producers) {
    origin.Clear();
  } else if (into.senders != nullptr && (origin.empty() || !into.senders->is_vague())) {
    origin.Assign(*into.senders);
  }
  if (!origin.empty() && !origin.is_exact) facts.labels.flags |= TT_TENSOR_IS_VIEW;
}

TensorDescriber::Subject TensorDescriber::Inspect(PyObject* tensor, TensorFacts& facts) {
  host_.Forget();  // Inspecting a subclass runs the user's code.
  const PyRef inspection = Call(inspect_, tensor);
  const auto fields = ItemsOf(inspection);
  Subject subject;
  if (fields[kDetails] != Py_None) subject.details = PyRef::Share(fields[kDetails]);
  if (fields[kSource] != Py_None && reader_.ReadPlain(fields[kSource], facts)) {
    subject.source = PyRef::Share(fields[kSource]);
    if (fields[kOrigin] != Py_None &&
        ReadIntegers(fields[kOrigin], facts.origin) == facts.view.rank) {
      subject.origin = PyRef::Share(fields[kOrigin]);
      facts.view.origin = facts.origin.data();
    }
  } else {
    if (fields[kSource] != Py_None) SetReason(subject, "its storage is freed or too small");
    facts.on_device = false;
    facts.view = {};
    facts.view.rank = ReadIntegers(fields[kShape], facts.shape);
    facts.view.shape = facts.shape.data();
  }

  const std::string type = ToText(fields[kType]);
  facts.labels.type_name = tt_define_name(session_, TT_NAME_TEXT, type.c_str());
  facts.labels.dtype_name = tt_define_name(session_, TT_NAME_TEXT, ToText(fields[kDtype]).c_str());
  facts.labels.flags = type == "numpy.ndarray" ? TT_TENSOR_IS_ARRAY : 0;
  if (fields[kRequiresGrad] != Py_None) facts.labels.flags |= TT_TENSOR_HAS_GRAD_FLAG;
  if (fields[kRequiresGrad] == Py_True) facts.labels.flags |= TT_TENSOR_REQUIRES_GRAD;
  return subject;
}

void TensorDescriber::Measure(Description& into, Subject& subject, TensorFacts& facts,
                              Content content) {
  const bool on_device = (facts.on_device || treat_host_as_device_) && ByteCount(facts.view) != 0;
  const bool uninitialised = content == Content::kUninitialised;
  // Uninitialised memory isn't worth waiting for a device.
  if (into.saves_tensors && !(uninitialised && facts.on_device)) {
    facts.labels.payload = tt_new_payload(session_);
  }

  if (on_device && !uninitialised) {
    MeasureOnDevice(into, subject, facts);
  } else {
    if (const std::uint64_t payload = PayloadDueNow(into, facts))
      tt_send_payload(session_, payload, &facts.view);
    if (uninitialised) facts.view.data = nullptr;
    facts.view.data == nullptr ? tt_add_tensor(into.values.get(), &facts.view, &facts.labels)
                               : host_.Add(into, subject.source, facts);
  }

  if (into.deferred != nullptr && facts.labels.payload != 0) {
    into.deferred->non_finite |= tt_values_has_non_finite(into.values.get());
    into.deferred->saves.push_back(
        {.payload = facts.labels.payload, .tensor = subject.source, .is_copy = false});
  }
}

void TensorDescriber::MeasureOnDevice(Description& into, Subject& subject, TensorFacts& facts) {
  DeviceBatch::Request request{};
  DeviceBatch::Entry& entry = request.entry;
  try {
    request = device_batch_.Prepare(subject.source,
                                    subject.origin == nullptr ? Py_None : subject.origin.get(),
                                    facts, into.is_taped);
    if (entry.reduction != nullptr) {
      if (const PyRef refusal = Attribute(entry.reduction, refusal_); !refusal.is_none()) {
        SetReason(subject, ToText(refusal).c_str());
        facts.labels.flags |= TT_TENSOR_HAS_DETAILS;
        facts.labels.payload = 0;
        AddWithoutStatistics(into, facts);
        return;
      }
      entry.held_bytes = ToInteger(Attribute(entry.reduction, held_bytes_));
      if (facts.is_weight()) {
        if (const PyRef error = Attribute(entry.reduction, "sketch_error"); !error.is_none()) {
          SetDetail(subject, "sketch_error", error);
          facts.labels.flags |= TT_TENSOR_HAS_DETAILS;
        }
      }
    }
    const bool checksums =
        !facts.is_weight() && tt_get_setting(session_, TT_SETTING_CHECKSUMS) != 0;
    entry.payload = PayloadDueNow(into, facts);
    if (entry.payload != 0 || checksums) entry.copy = saver_.Copy(subject.source);
    if (into.saves_tensors || checksums) entry.held_bytes += ByteCount(facts.view);
    entry.deferred = into.deferred;
  } catch (const PythonError&) {
    // An entry with no result keeps the tensor's shape and dtype, and the manifest lists it as
    // lost.
    on_error_();
    request = {};
    facts.labels.payload = 0;
  }
  entry.id = tt_add_device_tensor(into.values.get(), &facts.view, &facts.labels);
  device_batch_.Add(std::move(request));
}

void TensorDescriber::SetReason(Subject& subject, const char* reason) {
  SetDetail(subject, "reason", Interned(reason));
}

void TensorDescriber::SetDetail(Subject& subject, const char* key, PyObject* value) {
  if (subject.details == nullptr) subject.details = PyRef::Checked(PyDict_New());
  if (PyDict_SetItemString(subject.details, key, value) != 0) throw PythonError();
}

}  // namespace tensortap
