#include "hooks/native/calls/token_rows.h"

#include <cstddef>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "client/cuda/launch.h"
#include "client/stats/row_sketch.h"

namespace tensortap {

struct TokenRows::Pass {
  struct Known {
    PyRef weak_reference;
    std::int64_t site;
  };

  // Returns the site at which the tensor was last sketched, or -1.
  [[nodiscard]] std::int64_t SiteOf(PyObject* tensor) const {
    const auto found = known.find(tensor);
    const bool is_same = found != known.end() && Refers(found->second.weak_reference, tensor);
    return is_same ? found->second.site : -1;
  }

  PyRef object;
  std::int64_t number = 0;
  TokenLayout layout;
  bool describes_modules = false;
  bool wants_positions = false;
  bool treats_host_as_device = false;
  std::int64_t sites = 0;
  std::unordered_map<PyObject*, Known> known;  // These tensors have been sketched in this pass.
};

namespace {

void AddText(tt_values* values, std::string_view text) {
  tt_add_text(values, text.data(), text.size());
}

void AddMember(tt_values* values, std::string_view key, std::int64_t number) {
  AddText(values, key);
  tt_add_integer(values, number);
}

void AddMember(tt_values* values, std::string_view key, std::string_view text) {
  AddText(values, key);
  AddText(values, text);
}

// daemon/dump/token_recorder.h writes a text of this type as base64.
void AddBytes(tt_values* values, std::string_view bytes) {
  constexpr std::string_view kType = "bytes";
  tt_add_type(values, kType.data(), kType.size());
  AddText(values, bytes);
}

const char* NameOfFloat(tt_element_type type) {
  switch (type) {
    case TT_FLOAT64:
      return "float64";
    case TT_FLOAT32:
      return "float32";
    case TT_BFLOAT16:
      return "bfloat16";
    case TT_FLOAT16:
      return "float16";
    default:
      return nullptr;
  }
}

PyRef GeometryOf(const RowsView& view) {
  return PyRef::Checked(PyTuple_Pack(2, TupleOf(view.shape).get(), TupleOf(view.strides).get()));
}

}  // namespace

std::int64_t TokenRows::SetPass(PyObject* pass) {
  const std::shared_ptr<Pass> previous = ThisThreadsPass();
  passes_.erase(&ThisThread());
  if (pass != Py_None) {
    const auto integer = [pass](const char* name) { return ToInteger(Attribute(pass, name)); };
    auto made =
        std::make_shared<Pass>(Pass{.object = PyRef::Share(pass),
                                    .number = integer("number"),
                                    .layout = {.batch = integer("batch"),
                                               .tokens = integer("tokens"),
                                               .kept = integer("kept"),
                                               .is_tokens_first = integer("is_tokens_first") != 0},
                                    .describes_modules = integer("describes_modules") != 0,
                                    .wants_positions = integer("wants_positions") != 0,
                                    .treats_host_as_device = integer("treats_host_as_device") != 0,
                                    .sites = integer("sites"),
                                    .known = {}});
    passes_[&ThisThread()] = std::move(made);
  }
  return previous == nullptr ? 0 : previous->sites;
}

TokenRows::Call TokenRows::Begin(std::string_view module, const Arguments& arguments) {
  Call call{.pass = ThisThreadsPass(), .module = module};
  if (call.pass == nullptr) return call;
  Pass& pass = *call.pass;
  PyRef input;
  const auto look_at = [&](PyObject* value) {
    if (input == nullptr && context_.walker().IsTensor(value)) input = FirstFloats(value);
  };
  arguments.ForEachPositional(look_at);
  arguments.ForEachKeyword([&](PyObject* key, PyObject* value) {
    look_at(value);
    if (pass.wants_positions && PyUnicode_Check(key) != 0 &&
        PyUnicode_CompareWithASCIIString(key, "position_ids") == 0) {
      pass.wants_positions =
          CallMethod(pass.object, Interned("add_positions"), value).get() != Py_True;
    }
  });
  if (input == nullptr) return call;
  call.input = pass.SiteOf(input);
  if (call.input < 0) {
    call.input = pass.sites;
    Add(pass, {.module = module, .slot = "input"}, input);
  }
  return call;
}

bool TokenRows::WantsDescription(const Call& call) {
  return call.pass != nullptr && call.pass->describes_modules;
}

void TokenRows::End(const Call& call, PyObject* result) {
  if (call.pass == nullptr || result == nullptr || call.pass != ThisThreadsPass()) return;
  if (const PyRef output = FirstFloats(result); output != nullptr) {
    Add(*call.pass, {.module = call.module, .slot = "output", .input = call.input}, output);
  }
}

void TokenRows::DescribeModule(const Call& call, PyObject* module, PyObject* parameters,
                               std::uint32_t stack) {
  Description entry = context_.NewDescription(0);
  entry.is_state = true;
  entry.lists_producers = false;
  tt_begin_object(entry.values.get());
  AddMember(entry.values.get(), "pass", call.pass->number);
  AddMember(entry.values.get(), "module", call.module);
  // The module's own dict is read, because its class may run any code for an attribute.
  const PyRef attributes = PyRef::Checked(PyObject_GenericGetDict(module, nullptr));
  for (const char* name : {"variance_epsilon", "eps", "epsilon"}) {
    PyObject* const epsilon = PyDict_GetItemString(attributes, name);
    if (epsilon == nullptr || PyFloat_CheckExact(epsilon) == 0) continue;
    AddText(entry.values.get(), "epsilon");
    tt_add_real(entry.values.get(), PyFloat_AS_DOUBLE(epsilon));
    break;
  }
  if (parameters != nullptr) {
    AddText(entry.values.get(), "parameters");
    context_.walker().AddParameters(entry, parameters);
  }
  Finish("Module", entry, stack);
  context_.RecordSent();
}

PyRef TokenRows::AddResult(PyObject* tensor) {
  const std::shared_ptr<Pass> pass = ThisThreadsPass();
  if (pass == nullptr || FirstFloats(tensor) == nullptr) return PyRef::Share(Py_None);
  const std::optional<RowsView> view =
      Add(*pass, {.module = "", .slot = "output", .input = pass->SiteOf(tensor)}, tensor);
  return view ? GeometryOf(*view) : PyRef::Share(Py_None);
}

void TokenRows::Send(std::string_view kind, PyObject* begun, PyObject* members) {
  Description entry = context_.NewDescription(0);
  tt_values* const values = entry.values.get();
  if (PyCapsule_IsValid(begun, kDescriptionCapsule) != 0) {
    const auto* part = static_cast<Description*>(PyCapsule_GetPointer(begun, kDescriptionCapsule));
    tt_add_values(values, part->values.get());
  } else {
    tt_begin_object(values);
  }
  ForEachEntry(members, [&](PyObject* key, PyObject* value) {
    AddText(values, ToText(key));
    if (PyBytes_Check(value) == 0) return context_.walker().AddLiteral(entry, value);
    AddBytes(values, {PyBytes_AS_STRING(value), static_cast<std::size_t>(PyBytes_GET_SIZE(value))});
  });
  Finish(kind, entry);
}

std::shared_ptr<TokenRows::Pass> TokenRows::ThisThreadsPass() const {
  const auto found = passes_.find(&ThisThread());
  return found == passes_.end() ? nullptr : found->second;
}

PyRef TokenRows::FirstFloats(PyObject* value) {
  PyRef first;
  context_.walker().ForEachTensor(value, [&](PyObject* tensor) {
    if (first != nullptr || !context_.walker().IsPlainTensor(tensor)) return;
    TensorFacts facts;
    if (context_.reader().ReadPlain(tensor, facts) && facts.view.rank >= 2 &&
        NameOfFloat(facts.view.element_type) != nullptr) {
      first = PyRef::Share(tensor);
    }
  });
  return first;
}

std::optional<RowsView> TokenRows::Add(Pass& pass, const Site& site, PyObject* tensor) {
  const std::int64_t number = pass.sites++;
  pass.known[tensor] = {.weak_reference = PyRef::Checked(PyWeakref_NewRef(tensor, nullptr)),
                        .site = number};
  TensorFacts facts;
  if (!context_.reader().ReadPlain(tensor, facts)) return std::nullopt;
  std::optional<RowsView> view = FindTokenRows(pass.layout, facts.view);
  Description entry = context_.NewDescription(0);
  tt_values* const values = entry.values.get();
  tt_begin_object(values);
  AddMember(values, "pass", pass.number);
  AddMember(values, "site", number);
  AddMember(values, "module", site.module);
  AddMember(values, "slot", site.slot);
  if (site.input >= 0) AddMember(values, "input", site.input);
  if (!view) {
    Finish("Rows", entry);
    return view;
  }
  AddMember(values, "dtype", NameOfFloat(facts.view.element_type));
  AddText(values, "shape");
  tt_begin_list(values);
  for (const std::int64_t size : {view->shape[0], view->shape[1], view->width()}) {
    tt_add_integer(values, size);
  }
  tt_end(values);
  if (facts.on_device || pass.treats_host_as_device || !view->SuitsKernels()) {
    const PyRef sketches = SketchOnDevice(pass, tensor, facts, *view);
    CallMethod(pass.object, Interned("add_rows"), ToCapsule(std::move(entry)), sketches);
    return view;
  }
  view->data = facts.view.data;
  std::vector<RowSketch> sketches(view->rows());
  SketchRows(*view, BestInstructionSet(), sketches.data());
  AddText(values, "rows");
  AddBytes(values,
           {reinterpret_cast<const char*>(sketches.data()), sketches.size() * sizeof(RowSketch)});
  Finish("Rows", entry);
  return view;
}

// Returns a tensor that the device will fill.
PyRef TokenRows::SketchOnDevice(const Pass& pass, PyObject* tensor, const TensorFacts& facts,
                                RowsView view) {
  CudaKernel& kernel = context_.device_batch().kernel();
  const bool may_launch = facts.cuda_device >= 0 && view.SuitsKernels();
  const CudaKernel::Queue queue =
      may_launch ? kernel.QueueOf(facts.cuda_device) : CudaKernel::Queue();
  if (queue.reducer != nullptr) {
    PyRef sketches =
        CallMethod(pass.object, Interned("make_sketches"), tensor, FromInteger(view.rows()));
    TensorFacts room;
    if (!context_.reader().ReadPlain(sketches, room)) throw std::runtime_error("no device memory");
    view.data = facts.cuda_data;
    const cuda::RowLaunch launch = {
        .view = view, .sketches = static_cast<RowSketch*>(const_cast<void*>(room.cuda_data))};
    try {
      WithoutGil([&] { queue.reducer->gpu().SketchRows(queue.stream, launch); });
      return sketches;
    } catch (const std::runtime_error& error) {
      kernel.FallBack(*queue.reducer, error.what());
    }
  }
  return CallMethod(pass.object, Interned("sketch"), tensor, GeometryOf(view));
}

void TokenRows::Finish(std::string_view kind, const Description& entry, std::uint32_t stack) {
  tt_end(entry.values.get());
  const std::string name = "Tokens." + std::string(kind);
  tt_send_state(context_.session(), tt_define_name(context_.session(), TT_NAME_TEXT, name.c_str()),
                stack, entry.values.get());
}

}  // namespace tensortap
