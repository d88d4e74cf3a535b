// Interns Python stacks as paths in a tree, so that capturing one costs a few lookups.
//
// Ownership: keeps the code objects that it has seen, since it knows them by address.
#ifndef TENSORTAP_HOOKS_NATIVE_CALLS_STACK_TABLE_H_
#define TENSORTAP_HOOKS_NATIVE_CALLS_STACK_TABLE_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

struct CallName;

// What a frame says about the calls beneath it. tensortap._core.frames has the same numbers.
inline constexpr std::uint8_t kFrameHidesCalls = 1;
inline constexpr std::uint8_t kFrameRecomputes = 2;
inline constexpr std::uint8_t kFrameIsFrameworks = 4;

// One instruction of one code object.
struct CallSite {
  PyRef code;
  int instruction = 0;
  std::uint32_t frame_id = 0;
  std::uint32_t region = 0;
  std::uint8_t flags = 0;
  // For each callable that was called from here, the name that it goes by, or null for none.
  std::vector<std::pair<const PyObject*, CallName*>> names;
};

struct StackNode {
  CallSite* site = nullptr;  // Null for the empty stack.
  const StackNode* caller = nullptr;
  std::uint32_t depth = 0;
  std::uint32_t stack_id = 0;
  std::uint32_t users_stack_id = 0;  // From the innermost frame outside the framework.
  std::uint32_t region = 0;          // The innermost.
  std::uint8_t flags = 0;            // Of all its frames.

  // A step repeats the last one, so these nearly always spare a search.
  mutable const StackNode* last_callee = nullptr;
  mutable const StackNode* next_sibling = nullptr;  // What its caller went on to last time.
};

class StackTable {
 public:
  // `support.describe_frame` is asked once about each call site.
  StackTable(tt_session* session, PyObject* support);

  // The calling thread's stack. The node lives as long as the table.
  const StackNode& Capture();

 private:
  struct Key {
    const void* caller;
    const void* code;
    int instruction;

    friend bool operator==(const Key&, const Key&) = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const noexcept;
  };

  const StackNode& Extend(const StackNode& caller, PyFrameObject* frame);
  const StackNode& FindOrAdd(const StackNode& caller, PyFrameObject* frame, PyObject* code,
                             int instruction);
  CallSite& SiteOf(PyFrameObject* frame, PyObject* code, int instruction);

  tt_session* session_;
  PyRef describe_frame_;
  StackNode empty_;
  std::unordered_map<Key, CallSite, KeyHash> sites_;  // With no caller.
  std::unordered_map<Key, StackNode, KeyHash> nodes_;
};

}  // namespace tensortap

#endif  // TENSORTAP_HOOKS_NATIVE_CALLS_STACK_TABLE_H_
