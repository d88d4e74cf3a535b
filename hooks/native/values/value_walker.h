// Turns Python values into descriptions, in msprobe's format.
//
// Common types are handled here, and the rest by `callbacks`. A value that can't be described
// becomes null, and the other values are unaffected.
#pragma once

#include <Python.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <unordered_map>
#include <utility>

#include "hooks/native/cpython/arguments.h"
#include "hooks/native/cpython/py_ref.h"
#include "hooks/native/tensors/description.h"
#include "hooks/native/values/tensor_describer.h"

namespace tensortap {

// tensortap._core.values.Kind has the same numbers.
enum class ValueKind : std::uint8_t {
  kOpaque = 0,
  kSequence = 1,
  kMapping = 2,
  kPlainTensor = 3,
  kTensorSubclass = 4,
  kArray = 5,
  kExpanded = 6,  // `callbacks.expand` returns a dict of values to describe instead.
  kLiteral = 7,   // `callbacks.spell` returns its JSON, in which only tensors are described.
  kLabelled = 8,  // This is a tuple of a value and, if that is a tensor, a dict of its details.
};

// Says what the tensors hold in a call's first positional argument, and in its other arguments.
struct InputContents {
  TensorDescriber::Content first = TensorDescriber::Content::kMeaningful;
  TensorDescriber::Content others = TensorDescriber::Content::kMeaningful;
};

class ValueWalker {
 public:
  static constexpr int kMaxDepth = 50;

  // `on_error` is called with Python's error set, and must clear that error.
  ValueWalker(TensorDescriber& tensors, PyObject* callbacks, std::function<void()> on_error);

  // Each of these adds one value.
  void Add(Description& into, PyObject* value,
           TensorDescriber::Content content = TensorDescriber::Content::kMeaningful);
  // This omits the "type" of numbers and strings.
  void AddLiteral(Description& into, PyObject* value);
  void AddPositional(Description& into, const Arguments& arguments, InputContents contents);
  void AddKeywords(Description& into, const Arguments& arguments, TensorDescriber::Content content);
  void AddResult(Description& into, PyObject* result, TensorDescriber::Content content);
  void AddParameters(Description& into, PyObject* parameters);

  bool IsTensor(PyObject* value) {
    const ValueKind kind = KindOf(value);
    return kind == ValueKind::kPlainTensor || kind == ValueKind::kTensorSubclass;
  }
  bool IsPlainTensor(PyObject* value) { return KindOf(value) == ValueKind::kPlainTensor; }

  // Calls `visit` for each tensor and array that Add would describe, in the same order.
  void ForEachDescribed(PyObject* value, const std::function<void(PyObject*)>& visit);
  // Calls `visit` for each tensor in `value`, looking inside tuples, lists and dicts.
  void ForEachTensor(PyObject* value, const std::function<void(PyObject*)>& visit);

 private:
  // This bounds the work on a value that contains itself.
  static constexpr int kMaxValues = 1 << 20;

  struct Walk {
    Description& into;
    TensorDescriber::Content content = TensorDescriber::Content::kMeaningful;
    int values_left = kMaxValues;
    bool was_too_deep = false;
  };
  struct Place {
    int depth = 0;
    bool literal = false;

    [[nodiscard]] Place Inside() const { return {.depth = depth + 1, .literal = literal}; }
  };

  ValueKind KindOf(PyObject* value);
  void Visit(Walk& walk, PyObject* value, Place place);
  void VisitOrThrow(Walk& walk, PyObject* value, Place place);
  void VisitTensor(Walk& walk, PyObject* tensor, PyObject* labels);
  void VisitEntry(Walk& walk, PyObject* key, PyObject* value, Place place);
  void FindDescribed(PyObject* value, const std::function<void(PyObject*)>& visit, int depth,
                     int& values_left);
  void FindTensors(PyObject* value, const std::function<void(PyObject*)>& visit, int depth,
                   int& values_left);

  TensorDescriber& tensors_;
  std::function<void()> on_error_;
  PyRef classify_;
  PyRef expand_;
  PyRef spell_;
  PyRef spell_keyword_;
  std::unordered_map<PyTypeObject*, std::pair<PyRef, ValueKind>> kinds_;
  std::array<std::pair<PyTypeObject*, ValueKind>, 4> recent_kinds_{};
  std::size_t misses_ = 0;
};

}  // namespace tensortap
