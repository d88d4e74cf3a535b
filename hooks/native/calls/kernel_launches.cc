#include "hooks/native/calls/kernel_launches.h"

#include <memory>
#include <tuple>
#include <utility>

#include "hooks/native/calls/forward_call.h"
#include "hooks/native/calls/stack_table.h"
#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

constexpr char kLaunchCapsule[] = "tensortap.Launch";

enum OriginField : std::uint8_t { kRegionName, kRegionIndex, kRecomputes };

std::uint32_t ToIndex(PyObject* number) { return static_cast<std::uint32_t>(ToInteger(number)); }

// Lets `list` select the launch that begins next by the names of its modules.
// proto/abi/call_filter.cc says how.
void ReportModules(HookContext& context, const Launch& launch) {
  tt_session* const session = context.session();
  tt_call call{};
  call.index = ToIndex(ItemsOf(launch.origin)[kRegionIndex]);
  call.parent_name = launch.name.IdIn(session);
  call.parent_index = launch.name.step_serial == context.step_serial() ? launch.name.count : 0;
  call.is_backward = launch.is_backward;
  if (call.parent_name == 0) return;
  for (PyObject* module : ItemsOf(launch.modules)) {
    call.name = tt_define_name(session, TT_NAME_MODULE, ToText(module).c_str());
    tt_call_begin(session, &call);
    if (call.wanted != 0) tt_call_enter(session, &call, nullptr);
  }
}

void EnterForward(HookContext& context, const Launch& launch, const Arguments& arguments,
                  ForwardCall& record) {
  const auto origin = ItemsOf(launch.origin);
  const StackNode stack{
      .stack_id = launch.stack,
      .flags = origin[kRecomputes] == Py_True ? kFrameRecomputes : std::uint8_t{}};
  // EnterCall takes the parent from the thread's nesting, which a region is otherwise no part of.
  struct Restore {
    Nesting outer = ThisThread().nesting;
    ~Restore() { ThisThread().nesting = outer; }
  } const restore;
  if (const std::uint32_t region = ToIndex(origin[kRegionName])) {
    Nesting& nesting = ThisThread().nesting;
    nesting.step_serial = context.step_serial();
    nesting.name = region;
    nesting.index = ToIndex(origin[kRegionIndex]);
  }
  EnterCall(context, launch.name, stack, arguments, record);
}

// A backward launch has no forward call. It shares its name's counter with the forward launches, so
// that its number is not mistaken for that of a forward call.
void EnterBackward(HookContext& context, const Launch& launch, const Arguments& arguments,
                   ForwardCall& record) {
  const auto origin = ItemsOf(launch.origin);
  tt_call& call = record.call;
  call.name = launch.name.IdIn(context.session());
  call.index = launch.name.NextIndex(context.step_serial());
  call.parent_name = ToIndex(origin[kRegionName]);
  call.parent_index = ToIndex(origin[kRegionIndex]);
  call.stack = launch.stack;
  call.is_backward = true;
  const PyRef inputs = PyRef::Checked(PyList_New(0));
  const auto append = [&](PyObject* value) {
    if (PyList_Append(inputs, value) != 0) throw PythonError();
  };
  arguments.ForEachPositional(append);
  arguments.ForEachKeyword([&](PyObject* /*key*/, PyObject* value) { append(value); });

  record.step_serial = context.step_serial();
  context.BeginCall(call);
  record.description = context.NewDescription(call.wanted);
  context.Guarded([&] { context.effects().Enter(launch.name, arguments, record.tensors); });
  if (HookContext::BeginSection(record.description, call, TT_SECTION_INPUT)) {
    context.walker().Add(record.description, inputs);
  }
  context.SendEnter(call, record.description);
  context.Suspend(record.description);
}

}  // namespace

PyRef LaunchOrigin(const tt_call& region, bool recomputes) {
  return PyRef::Checked(
      Py_BuildValue("(IIO)", region.name, region.index, recomputes ? Py_True : Py_False));
}

std::uint32_t DefineStack(tt_session* session, PyObject* frames) {
  enum Field : std::uint8_t { kFile, kLine, kFunction, kSource };
  std::uint32_t stack = 0;
  for (PyObject* frame : ItemsOf(frames)) {
    const auto fields = ItemsOf(frame);
    const std::uint32_t id =
        tt_define_frame(session, ToText(fields[kFile]).c_str(), ToIndex(fields[kLine]),
                        ToText(fields[kFunction]).c_str(), ToText(fields[kSource]).c_str());
    stack = tt_define_stack(session, id, stack);
  }
  return stack;
}

PyRef EnterLaunch(HookContext& context, const Launch& launch, PyObject* inputs) {
  PyRef entered = PyRef::Share(Py_None);
  if (!context.recording()) return entered;
  context.Internally([&] {
    const PyRef values = Call(inputs);
    const Arguments arguments{.positional = ItemsOf(ItemsOf(values)[0]),
                              .keyword_dict = ItemsOf(values)[1]};
    ReportModules(context, launch);
    auto record = std::make_unique<ForwardCall>();
    launch.is_backward ? EnterBackward(context, launch, arguments, *record)
                       : EnterForward(context, launch, arguments, *record);
    entered = PyRef::Checked(PyCapsule_New(record.get(), kLaunchCapsule, [](PyObject* dying) {
      delete static_cast<ForwardCall*>(PyCapsule_GetPointer(dying, kLaunchCapsule));
    }));
    std::ignore = record.release();
  });
  return entered;
}

void ExitLaunch(HookContext& context, PyObject* entered, PyObject* outputs) {
  if (PyCapsule_IsValid(entered, kLaunchCapsule) == 0) return;
  auto& record = *static_cast<ForwardCall*>(PyCapsule_GetPointer(entered, kLaunchCapsule));
  if (!context.IsRecording(record.step_serial)) return;
  PyRef results;
  if (outputs != Py_None) context.Internally([&] { results = Call(outputs); });
  context.Internally(
      [&] { ExitCall(context, record, results, TensorDescriber::Content::kMeaningful, nullptr); });
}

}  // namespace tensortap
