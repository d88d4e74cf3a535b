// Interns Python stacks as paths in a tree, so that capturing one costs a few lookups.
//
// Ownership: the table keeps alive the code objects that it has seen, since it knows them by
// address.
#pragma once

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

// These flags say how a frame affects the calls beneath it. tensortap._core.frames has the same
// numbers.
inline constexpr std::uint8_t kFrameHidesCalls = 1;
inline constexpr std::uint8_t kFrameRecomputes = 2;
inline constexpr std::uint8_t kFrameIsFrameworks = 4;
inline constexpr std::uint8_t kFrameHidesOperators = 8;
inline constexpr std::uint8_t kFrameIsOurs = 16;
inline constexpr std::uint8_t kFrameIsCompiledBackward = 32;

// A call site is one instruction of one code object.
struct CallSite {
  PyRef code;
  int instruction = 0;
  std::uint32_t frame_id = 0;
  std::uint32_t region = 0;
  std::uint8_t flags = 0;
  // Each callable that was called from here has its name, or null if its calls aren't recorded.
  std::vector<std::pair<const PyObject*, CallName*>> names;
};

struct StackNode {
  CallSite* site = nullptr;  // This is null for the empty stack.
  const StackNode* caller = nullptr;
  std::uint32_t depth = 0;
  std::uint32_t stack_id = 0;
  // This stack ends at the innermost frame outside the framework.
  std::uint32_t users_stack_id = 0;
  std::uint32_t region = 0;  // This is the innermost frame's region.
  std::uint8_t flags = 0;    // These are the flags of all the stack's frames.

  // A step usually repeats the previous step's calls, so these hints nearly always avoid a search.
  mutable const StackNode* last_callee = nullptr;
  // The caller called this node next, the last time.
  mutable const StackNode* next_sibling = nullptr;
};

class StackTable {
 public:
  // `callbacks.describe_frame` is called once for each call site.
  StackTable(tt_session* session, PyObject* callbacks);

  // Returns the calling thread's stack. The node lives as long as the table.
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
  std::unordered_map<Key, CallSite, KeyHash> sites_;  // These keys have a null caller.
  std::unordered_map<Key, StackNode, KeyHash> nodes_;
};

}  // namespace tensortap
