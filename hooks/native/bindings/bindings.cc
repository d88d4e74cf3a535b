#include "hooks/native/bindings/bindings.h"

#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "client/stats/checksum_factors.h"
#include "client/stats/row_sketch_format.h"
#include "common/libc/launcher_rank.h"
#include "hooks/native/calls/checks.h"
#include "hooks/native/calls/graph_calls.h"
#include "hooks/native/calls/kernel_launches.h"
#include "hooks/native/calls/outermost_calls.h"
#include "hooks/native/calls/pass_calls.h"
#include "hooks/native/calls/state_entries.h"
#include "hooks/native/cpython/job_error.h"
#include "proto/version.h"

namespace tensortap {
namespace {

using Values = std::span<PyObject* const>;

constexpr std::size_t kMessageBytes = std::size_t{64} << 10;

const std::map<std::string, Framework>* known_frameworks = nullptr;
PyTypeObject* recorder_type = nullptr;

struct RecorderObject {
  PyObject base;
  Recorder* recorder;
};

PyRef None() { return PyRef::Share(Py_None); }
PyRef FromBool(bool value) { return PyRef::Share(value ? Py_True : Py_False); }
tt_session* SessionOf(Recorder& recorder) { return recorder.context().session(); }

std::optional<std::string> OptionalText(PyObject* text) {
  return text == Py_None ? std::nullopt : std::optional(ToText(text));
}

const char* OptionalBytes(PyObject* bytes) {
  if (bytes == Py_None) return nullptr;
  char* text = nullptr;
  if (PyBytes_AsStringAndSize(bytes, &text, nullptr) != 0) throw PythonError();
  return text;
}

template <typename Body>
PyObject* Translate(Py_ssize_t count, Py_ssize_t expected, Body body) {
  if (count != expected) {
    return PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, count);
  }
  try {
    return OrJobError(body().Release());
  } catch (const PythonError&) {
    return OrJobError(nullptr);
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

PyMethodDef Definition(const char* name,
                       PyObject* (*entry)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)), METH_FASTCALL,
          nullptr};
}

// `Body` takes the recorder and `Count` values, and returns a PyRef or nothing.
template <Py_ssize_t Count, typename Body>
PyMethodDef Method(const char* name, Body /*stateless*/) {
  return Definition(name, [](PyObject* self, PyObject* const* values, Py_ssize_t count) {
    return Translate(count, Count, [&] {
      Recorder& recorder = *reinterpret_cast<RecorderObject*>(self)->recorder;
      if constexpr (std::is_void_v<std::invoke_result_t<Body, Recorder&, Values>>) {
        Body()(recorder, Values(values, Count));
        return None();
      } else {
        return Body()(recorder, Values(values, Count));
      }
    });
  });
}

template <Py_ssize_t Count, PyRef (*Body)(Values)>
PyMethodDef Function(const char* name) {
  return Definition(name, [](PyObject* /*module*/, PyObject* const* values, Py_ssize_t count) {
    return Translate(count, Count, [&] { return Body(Values(values, Count)); });
  });
}

void WatchItemAssignment(Recorder& recorder, PyObject* type, PyObject* name) {
  if (PyType_Check(type) == 0) {
    PyErr_BadArgument();
    throw PythonError();
  }
  recorder.WatchApi(Patch::OfItemAssignment(reinterpret_cast<PyTypeObject*>(type)), type,
                    ToText(name), ApiBehaviour::kOrdinary);
}

Description DescribeForDebug(HookContext& context, PyObject* value) {
  const int task = tt_get_setting(context.session(), TT_SETTING_TASK);
  const bool saves = task == TT_TASK_TENSOR || task == TT_TASK_GRAD_PROBE;
  Description description = context.NewDescription(saves ? TT_WANTS_PAYLOADS : 0);
  context.Internally([&] { context.walker().Add(description, value); });
  return description;
}

void SendDebugEntry(HookContext& context, Values values) {
  const std::uint32_t name =
      tt_define_name(context.session(), TT_NAME_TEXT, ToText(values[0]).c_str());
  const auto index = static_cast<std::uint32_t>(ToInteger(values[1]));
  const Description description = DescribeForDebug(context, values[3]);
  tt_send_debug_entry(context.session(), name, index, values[2] == Py_True,
                      description.values.get());
  context.Internally([&] { context.RecordSent(); });
}

PyRef TextSetting(tt_session* session, PyObject* which) {
  const auto setting = static_cast<tt_text_setting>(ToInteger(which));
  PyRef entries = PyRef::Checked(PyList_New(0));
  for (std::size_t index = 0;; ++index) {
    char unused = 0;
    std::string text(tt_get_text_setting(session, setting, index, &unused, 1), '\0');
    if (text.empty()) return entries;
    tt_get_text_setting(session, setting, index, text.data(), text.size() + 1);
    if (PyList_Append(entries, PyRef::Checked(PyUnicode_DecodeFSDefault(text.c_str()))) != 0) {
      throw PythonError();
    }
  }
}

PyRef SendKernelChunk(tt_session* session, Values values) {
  const char* const name = OptionalBytes(values[0]);
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(values[1], &data, &size) != 0) throw PythonError();
  const bool is_last = values[2] == Py_True;
  bool is_sent = false;
  WithoutGil([&] {
    is_sent =
        tt_send_kernel_chunk(session, name, data, static_cast<std::size_t>(size), -1, is_last);
  });
  return FromBool(is_sent);
}

PyRef ChangeConfig(tt_session* session, Values values) {
  const char* const dump_path = OptionalBytes(values[0]);
  const bool rereads_file = values[1] == Py_True;
  std::string message(kMessageBytes, '\0');
  bool is_made = false;
  WithoutGil([&] {
    is_made = tt_change_config(session, dump_path, rereads_file, message.data(), message.size());
  });
  const PyRef text = PyRef::Checked(PyUnicode_DecodeFSDefault(message.c_str()));
  return PyRef::Checked(PyTuple_Pack(2, FromBool(is_made).get(), text.get()));
}

PyRef CountModuleCalls(Recorder& recorder, PyObject* text, bool adds_one) {
  CallName& name = recorder.ModuleName(ToText(text));
  const std::uint64_t step_serial = recorder.context().step_serial();
  if (adds_one) name.NextIndex(step_serial);
  return FromInteger(name.step_serial == step_serial ? name.count : 0);
}

PyMethodDef* RecorderMethods() {
  static PyMethodDef methods[] = {
      Method<1>("setting",
                [](Recorder& r, Values v) {
                  return FromInteger(
                      tt_get_setting(SessionOf(r), static_cast<tt_setting>(ToInteger(v[0]))));
                }),
      Method<3>("watch_api",
                [](Recorder& r, Values v) {
                  r.WatchApi(Patch::Of(v[0]), v[0], OptionalText(v[1]),
                             static_cast<ApiBehaviour>(ToInteger(v[2])));
                }),
      Method<2>("watch_item_assignment",
                [](Recorder& r, Values v) { WatchItemAssignment(r, v[0], v[1]); }),
      Method<3>("watch_operator",
                [](Recorder& r, Values v) { r.WatchOperator(v[0], v[1], v[2] == Py_True); }),
      Method<1>("forget_api", [](Recorder& r, Values v) { r.ForgetApi(Patch::Of(v[0])); }),
      Method<1>("watch_completion",
                [](Recorder& r, Values v) { r.WatchCompletion(Patch::Of(v[0])); }),
      Method<1>("watch_module_calls",
                [](Recorder& r, Values v) { r.WatchModuleCalls(Patch::Of(v[0])); }),
      Method<4>("watch_graphs",
                [](Recorder& r, Values v) {
                  r.WatchGraphs(Patch::Of(v[0]), Patch::Of(v[1]), Patch::Of(v[2]), v[3]);
                }),
      Method<1>("watch_storage_resize",
                [](Recorder& r, Values v) { r.WatchStorageResize(Patch::Of(v[0])); }),
      Method<1>("follow_gradients_from",
                [](Recorder& r, Values v) { r.FollowGradientsFrom(v[0]); }),
      Method<1>("read_back_before",
                [](Recorder& r, Values v) { r.ReadBackBefore(Patch::Of(v[0])); }),
      Method<2>("watch_opaque",
                [](Recorder& r, Values v) { r.WatchOpaque(Patch::Of(v[0]), ToText(v[1])); }),
      Method<2>("watch_replay",
                [](Recorder& r, Values v) { r.WatchReplay(Patch::Of(v[0]), ToText(v[1])); }),
      Method<2>("watch_compiler",
                [](Recorder& r, Values v) {
                  r.WatchCompiler(Patch::Of(v[0]),
                                  v[1] == Py_None ? std::nullopt : std::optional(v[1] == Py_True));
                }),
      Method<3>("watch_updates",
                [](Recorder& r, Values v) {
                  r.WatchUpdates({.function = PyRef::Share(v[0]),
                                  .before = PyRef::Share(v[1]),
                                  .set_compiler = PyRef::Share(v[2])});
                }),
      Method<1>("follow_updates", [](Recorder& r, Values v) { r.FollowUpdates(v[0] == Py_True); }),
      Method<1>("follow_compiled_code", [](Recorder& r, Values v) { r.FollowCompiledCode(v[0]); }),
      Method<2>(
          "watch_compiled_objects",
          [](Recorder& r, Values v) { r.WatchCompiledObjects(Patch::Of(v[0]), ToText(v[1])); }),
      Method<1>("define_stack",
                [](Recorder& r, Values v) { return FromInteger(DefineStack(SessionOf(r), v[0])); }),
      Method<6>("enter_launch",
                [](Recorder& r, Values v) {
                  return EnterLaunch(r.context(),
                                     {.name = r.ExtraName(ToText(v[0])),
                                      .origin = v[1],
                                      .stack = static_cast<std::uint32_t>(ToInteger(v[2])),
                                      .is_backward = v[3] == Py_True,
                                      .modules = v[4]},
                                     v[5]);
                }),
      Method<2>("exit_launch", [](Recorder& r, Values v) { ExitLaunch(r.context(), v[0], v[1]); }),
      Method<1>("replace_modules", [](Recorder& r, Values v) { r.ReplaceModules(v[0]); }),
      Method<1>("add_module", [](Recorder& r, Values v) { r.AddModule(v[0]); }),
      Method<1>("remove_module", [](Recorder& r, Values v) { r.RemoveModule(v[0]); }),
      Method<4>("limit_to_calls",
                [](Recorder& r, Values v) {
                  r.LimitToCalls(v[0], ToInteger(v[1]), ToInteger(v[2]), v[3]);
                }),
      Method<2>("dump_api_kernels", [](Recorder& r, Values v) { r.DumpApiKernels(v[0], v[1]); }),
      Method<0>("session_calls",
                [](Recorder& r, Values) {
                  return FromInteger(reinterpret_cast<std::intptr_t>(&r.session_calls()));
                }),
      Method<1>("text_setting",
                [](Recorder& r, Values v) { return TextSetting(SessionOf(r), v[0]); }),
      Method<3>("send_kernel_chunk",
                [](Recorder& r, Values v) { return SendKernelChunk(SessionOf(r), v); }),
      Method<2>("count_module_calls",
                [](Recorder& r, Values v) { return CountModuleCalls(r, v[0], v[1] == Py_True); }),
      Method<1>("send_graph_call", [](Recorder& r, Values v) { SendGraphCall(r.context(), v[0]); }),
      Method<1>("suspend_apis", [](Recorder& r, Values v) { r.SuspendApis(v[0] == Py_True); }),
      Method<2>("set_rank",
                [](Recorder& r, Values v) {
                  tt_set_rank(SessionOf(r), static_cast<std::int32_t>(ToInteger(v[0])),
                              static_cast<std::int32_t>(ToInteger(v[1])));
                }),
      Method<1>("set_step",
                [](Recorder& r, Values v) { r.SetStep(ToInteger(v[0]), /*discards=*/false); }),
      Method<1>("discard_step",
                [](Recorder& r, Values v) { r.SetStep(ToInteger(v[0]), /*discards=*/true); }),
      Method<2>("change_config",
                [](Recorder& r, Values v) { return ChangeConfig(SessionOf(r), v); }),
      Method<1>("cut_tensors", [](Recorder& r, Values v) { r.context().CutTensors(v[0]); }),
      Method<2>("call_before",
                [](Recorder&, Values v) { Recorder::CallBefore(Patch::Of(v[0]), v[1]); }),
      Method<0>("start_taping", [](Recorder& r, Values) { r.StartTaping(); }),
      Method<0>("step_is_selected",
                [](Recorder& r, Values) { return FromBool(tt_step_is_selected(SessionOf(r))); }),
      Method<1>("next_selected_step",
                [](Recorder& r, Values v) {
                  return FromInteger(tt_next_selected_step(SessionOf(r), ToInteger(v[0])));
                }),
      Method<0>("start", [](Recorder& r, Values) { return FromBool(r.Start()); }),
      Method<0>("stop", [](Recorder& r, Values) { r.Stop(); }),
      Method<0>("close", [](Recorder& r, Values) { r.Close(); }),
      Method<0>("abandon", [](Recorder& r, Values) { r.Abandon(); }),
      Method<1>("note_unseen", [](Recorder& r, Values v) { r.context().NoteUnseen(ToText(v[0])); }),
      Method<1>("note_missing",
                [](Recorder& r, Values v) { tt_send_missing(SessionOf(r), ToText(v[0]).c_str()); }),
      Method<1>(
          "note_cut_short",
          [](Recorder& r, Values v) { tt_send_cut_short(SessionOf(r), ToText(v[0]).c_str()); }),
      Method<1>(
          "describe",
          [](Recorder& r, Values v) { return ToCapsule(DescribeForDebug(r.context(), v[0])); }),
      Method<1>("describe_state",
                [](Recorder& r, Values v) {
                  return DescribeState(r.context(), v[0], TensorDescriber::Content::kMeaningful);
                }),
      Method<1>("describe_weight",
                [](Recorder& r, Values v) {
                  return DescribeState(r.context(), v[0], TensorDescriber::Content::kWeight);
                }),
      Method<1>("describe_states",
                [](Recorder& r, Values v) { return DescribeStates(r.context(), v[0]); }),
      Method<2>(
          "send_state",
          [](Recorder& r, Values v) { SendState(r.context(), r.stacks(), ToText(v[0]), v[1]); }),
      Method<2>("set_pass",
                [](Recorder& r, Values v) {
                  tt_set_pass(SessionOf(r),
                              v[0] == Py_None ? TT_NO_MICRO_BATCH
                                              : static_cast<std::uint32_t>(ToInteger(v[0])),
                              v[1] == Py_True);
                }),
      Method<4>("watch_pass_calls",
                [](Recorder& r, Values v) {
                  WatchPassCalls(r.context(), Patch::Of(v[0]),
                                 {.before = PyRef::Share(v[1]),
                                  .runs_model = v[2] == Py_True,
                                  .set_compiler = PyRef::Share(v[3])});
                }),
      Method<1>("set_token_pass",
                [](Recorder& r, Values v) { return FromInteger(r.tokens().SetPass(v[0])); }),
      Method<1>("sketch_result", [](Recorder& r, Values v) { return r.tokens().AddResult(v[0]); }),
      Method<3>("send_tokens",
                [](Recorder& r, Values v) { r.tokens().Send(ToText(v[0]), v[1], v[2]); }),
      Method<4>("send_debug_entry", [](Recorder& r, Values v) { SendDebugEntry(r.context(), v); }),
      Method<1>("send_check_row", [](Recorder& r, Values v) { SendCheckRow(r.context(), v[0]); }),
      Method<2>("call_unrecorded",
                [](Recorder& r, Values v) { return CallUnrecorded(r.context(), v[0], v[1]); }),
      Method<1>("measure", [](Recorder& r, Values v) { return MeasureNow(r.context(), v[0]); }),
      Method<1>("rerun_calls", [](Recorder& r, Values v) { r.RerunCalls(v[0]); }),
      {},
  };
  return methods;
}

PyRef OpenRecorder(Values values) {
  enum Parameter : std::uint8_t { kLink, kFramework, kConfig, kOverrides, kFlags, kCallbacks };
  const std::string framework = ToText(values[kFramework]);
  const tt_options options{.struct_size = sizeof options,
                           .link_path = OptionalBytes(values[kLink]),
                           .framework = framework.c_str(),
                           .config_path = OptionalBytes(values[kConfig]),
                           .overrides = OptionalBytes(values[kOverrides]),
                           .ring_bytes = 0,
                           .patience_ms = 0,
                           .flags = static_cast<std::uint32_t>(ToInteger(values[kFlags]))};
  tt_session* session = nullptr;
  std::string message(kMessageBytes, '\0');
  tt_open_result outcome = TT_OPEN_UNAVAILABLE;
  WithoutGil([&] { outcome = tt_open(&options, &session, message.data(), message.size()); });

  const PyRef text = PyRef::Checked(PyUnicode_DecodeFSDefault(message.c_str()));
  PyRef recorder = None();
  if (outcome != TT_OPEN_REFUSED) {
    auto made =
        std::make_unique<Recorder>(session, known_frameworks->at(framework), values[kCallbacks]);
    recorder = PyRef::Checked(recorder_type->tp_alloc(recorder_type, 0));
    reinterpret_cast<RecorderObject*>(recorder.get())->recorder = made.release();
  }
  return PyRef::Checked(
      PyTuple_Pack(3, recorder.get(), FromBool(outcome == TT_OPEN_ATTACHED).get(), text.get()));
}

PyRef WatchOutermost(Values values) {
  WatchOutermostCalls(Patch::Of(values[0]), {.before = PyRef::Share(values[1]),
                                             .after = PyRef::Share(values[2]),
                                             .set_compiler = PyRef::Share(values[3])});
  return None();
}

PyRef UnwatchOutermost(Values values) {
  Patch::Of(values[0]).SetObserver(nullptr);
  return None();
}

PyRef SketchSigns(Values values) {
  const std::int64_t count = ToInteger(values[2]);
  PyRef signs = PyRef::Checked(PyByteArray_FromStringAndSize(nullptr, count));
  tt_sketch_signs(static_cast<std::int32_t>(ToInteger(values[0])), ToInteger(values[1]), count,
                  reinterpret_cast<std::int8_t*>(PyByteArray_AS_STRING(signs.get())));
  return signs;
}

PyRef PhasesOfRows(Values /*none*/) {
  return PyRef::Checked(
      PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(&kRowPhases), sizeof kRowPhases));
}

PyRef ChecksumFactors(Values values) {
  enum Parameter : std::uint8_t { kAxis, kFirst, kCount, kStep };
  const auto axis = static_cast<unsigned>(ToInteger(values[kAxis]));
  const std::int64_t step = ToInteger(values[kStep]);
  std::int64_t index = ToInteger(values[kFirst]);
  std::vector<std::uint64_t> factors(ToInteger(values[kCount]));
  for (std::uint64_t& factor : factors)
    factor = stats::FactorAt(axis, std::exchange(index, index + step));
  return PyRef::Checked(
      PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(factors.data()),
                                    std::ssize(std::as_bytes(std::span(factors)))));
}

PyRef HostStatistics(Values values) {
  enum Parameter : std::uint8_t { kAddress, kElementType, kShape, kStrides, kOrigin, kIsWeight };
  TensorFacts facts;
  tt_tensor& view = facts.view;
  view.data = PyLong_AsVoidPtr(values[kAddress]);
  view.element_type = static_cast<tt_element_type>(ToInteger(values[kElementType]));
  view.rank = ReadIntegers(values[kShape], facts.shape);
  view.shape = facts.shape.data();
  view.strides = facts.strides.data();
  view.origin = facts.origin.data();
  const bool is_weight = values[kIsWeight] == Py_True;
  struct {
    tt_statistics statistics;
    std::uint64_t checksum;
  } result{};
  if (view.rank > TT_MAX_RANK || ReadIntegers(values[kStrides], facts.strides) != view.rank ||
      ReadIntegers(values[kOrigin], facts.origin) != view.rank ||
      !(is_weight ? tt_measure_weight(&view, nullptr, &result.statistics, &result.checksum)
                  : tt_compute_statistics(&view, &result.statistics))) {
    PyErr_SetString(PyExc_ValueError, "the host's copy of a tensor can't be read");
    throw PythonError();
  }
  return PyRef::Checked(
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(&result),
                                is_weight ? sizeof result : sizeof result.statistics));
}

PyRef LaunchersRank(Values /*none*/) { return FromInteger(FindLauncherRank().rank); }

// Adds an enum.IntEnum to the module.
void AddEnum(PyObject* module, const char* name,
             std::initializer_list<std::pair<const char*, int>> members) {
  const PyRef values = PyRef::Checked(PyDict_New());
  for (const auto& [member, number] : members) {
    const PyRef value = PyRef::Checked(PyLong_FromLong(number));
    if (PyDict_SetItemString(values, member, value) != 0) throw PythonError();
  }
  const PyRef library = PyRef::Checked(PyImport_ImportModule("enum"));
  const PyRef int_enum = PyRef::Checked(PyObject_GetAttrString(library, "IntEnum"));
  const PyRef arguments = PyRef::Checked(Py_BuildValue("(sO)", name, values.get()));
  const PyRef keywords = PyRef::Checked(Py_BuildValue("{ss}", "module", "tensortap._native"));
  const PyRef type = PyRef::Checked(PyObject_Call(int_enum, arguments, keywords));
  if (PyObject_SetAttrString(module, name, type) != 0) throw PythonError();
}

// Exports the C API's enums, so that Python never repeats their numbers.
void AddEnums(PyObject* module) {
  AddEnum(module, "Setting",
          {{"TASK", TT_SETTING_TASK},
           {"LEVEL", TT_SETTING_LEVEL},
           {"ASYNC_DUMP", TT_SETTING_ASYNC_DUMP},
           {"ENABLE_DATALOADER", TT_SETTING_ENABLE_DATALOADER},
           {"CHANGES", TT_SETTING_CHANGES},
           {"DATA_MODE", TT_SETTING_DATA_MODE},
           {"KERNEL_STATISTICS", TT_SETTING_KERNEL_STATISTICS}});
  AddEnum(module, "TextSetting",
          {{"KERNEL_API", TT_TEXT_KERNEL_API},
           {"KERNEL_PATTERN", TT_TEXT_KERNEL_PATTERN},
           {"KERNEL_PRECISION", TT_TEXT_KERNEL_PRECISION},
           {"SCOPE", TT_TEXT_SCOPE},
           {"CHECK_SETTINGS", TT_TEXT_CHECK_SETTINGS},
           {"DUMP_PATH", TT_TEXT_DUMP_PATH},
           {"HOST_SETTINGS", TT_TEXT_HOST_SETTINGS}});
  AddEnum(module, "Task",
          {{"STATISTICS", TT_TASK_STATISTICS},
           {"TENSOR", TT_TASK_TENSOR},
           {"STRUCTURE", TT_TASK_STRUCTURE},
           {"OVERFLOW_CHECK", TT_TASK_OVERFLOW_CHECK},
           {"FREE_BENCHMARK", TT_TASK_FREE_BENCHMARK},
           {"GRAD_PROBE", TT_TASK_GRAD_PROBE},
           {"MONITOR", TT_TASK_MONITOR}});
  AddEnum(module, "Level",
          {{"MODULES", TT_LEVEL_MODULES},
           {"APIS", TT_LEVEL_APIS},
           {"MIX", TT_LEVEL_MIX},
           {"DEBUG", TT_LEVEL_DEBUG},
           {"KERNELS", TT_LEVEL_KERNELS},
           {"STATE", TT_LEVEL_STATE}});
}

PyRef BuildModule() {
  static PyMethodDef functions[] = {Function<6, OpenRecorder>("open_recorder"),
                                    Function<4, WatchOutermost>("watch_outermost_calls"),
                                    Function<1, UnwatchOutermost>("unwatch_outermost_calls"),
                                    Function<3, SketchSigns>("sketch_signs"),
                                    Function<0, PhasesOfRows>("row_phases"),
                                    Function<4, ChecksumFactors>("checksum_factors"),
                                    Function<6, HostStatistics>("host_statistics"),
                                    Function<0, LaunchersRank>("launchers_rank"),
                                    {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                   "tensortap._native",
                                   nullptr,
                                   -1,
                                   functions,
                                   nullptr,
                                   nullptr,
                                   nullptr,
                                   nullptr};
  PyType_Slot slots[] = {{Py_tp_methods, RecorderMethods()}, {0, nullptr}};
  PyType_Spec spec = {.name = "tensortap._native.Recorder",
                      .basicsize = sizeof(RecorderObject),
                      .itemsize = 0,
                      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      .slots = slots};
  recorder_type = reinterpret_cast<PyTypeObject*>(PyRef::Checked(PyType_FromSpec(&spec)).Release());
  PyRef module = PyRef::Checked(PyModule_Create(&definition));
  if (PyModule_AddType(module, recorder_type) != 0 ||
      PyModule_AddStringConstant(module, "VERSION", kVersion) != 0) {
    throw PythonError();
  }
  AddEnums(module);
  return module;
}

}  // namespace

PyObject* CreateNativeModule(std::map<std::string, Framework> frameworks) {
  return Translate(0, 0, [&] {
    known_frameworks = new std::map<std::string, Framework>(std::move(frameworks));
    return BuildModule();
  });
}

}  // namespace tensortap
