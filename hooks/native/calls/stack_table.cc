#include "hooks/native/calls/stack_table.h"

#include <frameobject.h>

#include <array>
#include <ranges>

#include "hooks/native/cpython/thread_state.h"

namespace tensortap {
namespace {

// This bounds the memory for a program that keeps creating code. Beyond it, calls from new places
// are not recorded, and the manifest says so.
constexpr std::size_t kMaxNodes = std::size_t{1} << 18;

// This is Python's default recursion limit. Deeper repetitions of a recursion are left out, because
// the stacks of its calls would otherwise grow with the square of its depth.
constexpr std::uint32_t kMaxLiteralDepth = 1000;
constexpr int kMaxFramesInRound = 64;

int InstructionOf(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti;
#endif
}

PyFrameObject* AsFrame(const PyRef& frame) { return reinterpret_cast<PyFrameObject*>(frame.get()); }

PyRef CallerOf(PyFrameObject* frame) {
  return PyRef::Adopt(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
}

}  // namespace

std::size_t StackTable::KeyHash::operator()(const Key& key) const noexcept {
  return (reinterpret_cast<std::uintptr_t>(key.caller) * 0x9e3779b1U) +
         (reinterpret_cast<std::uintptr_t>(key.code) * 31) + key.instruction;
}

StackTable::StackTable(tt_session* session, PyObject* callbacks)
    : session_(session), describe_frame_(Attribute(callbacks, "describe_frame")) {}

const StackNode& StackTable::Capture() {
  const Nesting& nesting = ThisThread().nesting;
  // Most stacks end within a few frames, at the enclosing module's call.
  std::array<PyRef, 8> near;
  std::vector<PyRef> far;
  std::size_t count = 0;
  PyRef frame = PyRef::Share(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame != nullptr && AsFrame(frame) != nesting.frame) {
    PyRef caller = CallerOf(AsFrame(frame));
    (count < near.size() ? near[count++] : far.emplace_back()) = std::move(frame);
    frame = std::move(caller);
  }

  const StackNode* node = frame == nullptr ? &empty_ : nesting.stack;
  for (const PyRef& outer : std::views::reverse(far)) node = &Extend(*node, AsFrame(outer));
  while (count > 0) node = &Extend(*node, AsFrame(near[--count]));
  return *node;
}

const StackNode& StackTable::Extend(const StackNode& caller, PyFrameObject* frame) {
  const PyRef code = PyRef::Adopt(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const int instruction = InstructionOf(frame);
  const auto is_it = [&](const StackNode* node) {
    return node != nullptr && node->site->code.get() == code.get() &&
           node->site->instruction == instruction;
  };
  const StackNode* earlier = &caller;
  for (int back = 0; earlier->depth > kMaxLiteralDepth && back < kMaxFramesInRound; ++back) {
    if (earlier->flags != caller.flags || earlier->region != caller.region) break;
    if (is_it(earlier)) return *earlier;
    earlier = earlier->caller;
  }
  const StackNode* const last = caller.last_callee;
  if (is_it(last)) return *last;
  const StackNode* next = last == nullptr ? nullptr : last->next_sibling;
  if (!is_it(next)) next = &FindOrAdd(caller, frame, code, instruction);
  if (last != nullptr) last->next_sibling = next;
  caller.last_callee = next;
  return *next;
}

const StackNode& StackTable::FindOrAdd(const StackNode& caller, PyFrameObject* frame,
                                       PyObject* code, int instruction) {
  const Key key{.caller = &caller, .code = code, .instruction = instruction};
  if (const auto found = nodes_.find(key); found != nodes_.end()) return found->second;
  if (nodes_.size() >= kMaxNodes) {
    PyErr_Format(PyExc_OverflowError, "the program has more than %zu distinct stacks", kMaxNodes);
    throw PythonError();
  }

  CallSite& site = SiteOf(frame, code, instruction);
  const std::uint32_t id = tt_define_stack(session_, site.frame_id, caller.stack_id);
  const bool is_users = site.frame_id != 0 && (site.flags & kFrameIsFrameworks) == 0;
  const StackNode node{.site = &site,
                       .caller = &caller,
                       .depth = caller.depth + 1,
                       .stack_id = id,
                       .users_stack_id = is_users ? id : caller.users_stack_id,
                       .region = site.region != 0 ? site.region : caller.region,
                       .flags = static_cast<std::uint8_t>(site.flags | caller.flags)};
  return nodes_.emplace(key, node).first->second;
}

CallSite& StackTable::SiteOf(PyFrameObject* frame, PyObject* code, int instruction) {
  const Key key{.caller = nullptr, .code = code, .instruction = instruction};
  if (const auto found = sites_.find(key); found != sites_.end()) return found->second;

  const PyRef answer = Call(describe_frame_, reinterpret_cast<PyObject*>(frame));
  const auto fields = ItemsOf(answer);
  enum Field : std::uint8_t { kFile, kLine, kFunction, kSource, kFlags, kRegion };
  CallSite site{.code = PyRef::Share(code), .instruction = instruction, .names = {}};
  site.flags = static_cast<std::uint8_t>(ToInteger(fields[kFlags]));
  if (fields[kSource] != Py_None) {
    site.frame_id =
        tt_define_frame(session_, ToText(fields[kFile]).c_str(), ToInteger(fields[kLine]),
                        ToText(fields[kFunction]).c_str(), ToText(fields[kSource]).c_str());
  }
  if (fields[kRegion] != Py_None) {
    site.region = tt_define_name(session_, TT_NAME_REGION, ToText(fields[kRegion]).c_str());
  }
  return sites_.emplace(key, std::move(site)).first->second;
}

}  // namespace tensortap
