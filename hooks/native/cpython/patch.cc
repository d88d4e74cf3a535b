#include "hooks/native/cpython/patch.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "hooks/native/cpython/slot_patches.h"

namespace tensortap {
namespace {

constexpr int kConventionFlags =
    METH_VARARGS | METH_KEYWORDS | METH_NOARGS | METH_O | METH_FASTCALL | METH_METHOD;

std::unordered_map<const void*, Patch*>& Patches() {
  static auto* const kPatches = new std::unordered_map<const void*, Patch*>();
  return *kPatches;
}

[[noreturn]] void Refuse(PyObject* callable) {
  PyErr_Format(PyExc_TypeError, "calls to %R can't be intercepted", callable);
  throw PythonError();
}

// Patches a callable that the interpreter enters through a `vectorcall` field.
class VectorcallPatch : public Patch {
 protected:
  static PyObject* Enter(PyObject* callable, PyObject* const* values, std::size_t count_and_flag,
                         PyObject* names) {
    const auto& patch = *static_cast<VectorcallPatch*>(Patches().find(callable)->second);
    const auto count = static_cast<std::size_t>(PyVectorcall_NARGS(count_and_flag));
#if PY_VERSION_HEX >= 0x030C0000
    // Without the patch, a Python function might run inline and not count as a C call.
    const RecursionAllowance as_if_inlined(
        0, PyFunction_Check(callable) != 0 ? RecursionAllowance::kForEntryFromC : 0);
#endif
    const auto original = [&] {
      // A METH_VARARGS function has no vectorcall entry of its own.
      return patch.original_ != nullptr ? patch.original_(callable, values, count_and_flag, names)
                                        : CallWithTuple(callable, {values, count}, names);
    };
    return patch.Handle({{.positional = {values, count}, .keyword_names = names}, original});
  }

  explicit VectorcallPatch(vectorcallfunc original) : original_(original) {}

  [[nodiscard]] vectorcallfunc EntryWhen(bool armed) const { return armed ? Enter : original_; }

 private:
  static PyObject* CallWithTuple(PyObject* callable, std::span<PyObject* const> positional,
                                 PyObject* names) {
    PyObject* const tuple = PyTuple_New(std::ssize(positional));
    if (tuple == nullptr) return nullptr;
    for (Py_ssize_t index = 0; index < std::ssize(positional); ++index) {
      PyTuple_SET_ITEM(tuple, index, Py_NewRef(positional[index]));
    }
    const Py_ssize_t keyword_count = names == nullptr ? 0 : PyTuple_GET_SIZE(names);
    PyObject* const dict = keyword_count == 0 ? nullptr : PyDict_New();
    bool ready = keyword_count == 0 || dict != nullptr;
    for (Py_ssize_t index = 0; ready && index < keyword_count; ++index) {
      PyObject* const value = *(positional.data() + positional.size() + index);
      ready = PyDict_SetItem(dict, PyTuple_GET_ITEM(names, index), value) == 0;
    }
    PyObject* const result = ready ? Py_TYPE(callable)->tp_call(callable, tuple, dict) : nullptr;
    Py_XDECREF(dict);
    Py_DECREF(tuple);
    return result;
  }

  vectorcallfunc original_;
};

class FunctionPatch final : public VectorcallPatch {
 public:
  explicit FunctionPatch(PyFunctionObject* function)
      : VectorcallPatch(function->vectorcall), function_(function) {}

 private:
  void Swap(bool armed) override {
#if PY_VERSION_HEX >= 0x030C0000
    // This also resets the call sites that the interpreter has specialised.
    PyFunction_SetVectorcall(function_, EntryWhen(armed));
#else
    function_->vectorcall = EntryWhen(armed);
#endif
  }

  PyFunctionObject* function_;
};

class BuiltinPatch final : public VectorcallPatch {
 public:
  explicit BuiltinPatch(PyCFunctionObject* function)
      : VectorcallPatch(function->vectorcall),
        function_(function),
        definition_(function->m_ml),
        marked_definition_(*definition_) {
    // A specialised call site jumps straight to ml_meth if the flags are exactly those that it
    // knows, so we add a flag that has no effect on calls. ml_meth itself can't be swapped, because
    // the function's hash uses it.
    marked_definition_.ml_flags |= METH_COEXIST;
  }

 private:
  void Swap(bool armed) override {
    function_->vectorcall = EntryWhen(armed);
    function_->m_ml = armed ? &marked_definition_ : definition_;
  }

  PyCFunctionObject* function_;
  PyMethodDef* definition_;
  PyMethodDef marked_definition_;
};

// A C method is often called through a bound copy, which knows only the C function. That function
// isn't told which method was called, so each patch needs a function of its own.
class MethodPatch final : public Patch {
  static constexpr std::size_t kCapacity = 1024;

  template <std::size_t Index>
  static PyObject* Entry(PyObject* self, PyObject* second, PyObject* third) {
    return patches_[Index]->Enter(self, second, third);
  }

  template <std::size_t... Indices>
  static constexpr std::array<PyCFunctionWithKeywords, kCapacity> Entries(
      std::index_sequence<Indices...> /*unused*/) {
    return {Entry<Indices>...};
  }

 public:
  explicit MethodPatch(PyMethodDescrObject* method)
      : method_(method), definition_(method->d_method), diverted_definition_(*definition_) {
    static constexpr auto kEntries = Entries(std::make_index_sequence<kCapacity>());
    const int convention = definition_->ml_flags & kConventionFlags;
    if (count_ == kCapacity || (convention & (METH_FASTCALL | METH_METHOD)) != 0) {
      Refuse(reinterpret_cast<PyObject*>(method));
    }
    // Under the conventions that pass two arguments, the third is a register that we never read.
    diverted_definition_.ml_meth =
        reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kEntries[count_]));
    patches_[count_++] = this;
  }

 private:
  [[gnu::noinline]] PyObject* Enter(PyObject* self, PyObject* second, PyObject* third) const {
    const int flags = definition_->ml_flags;
    Arguments arguments{.self = self, .positional = {}};
    if ((flags & METH_VARARGS) != 0) arguments.positional = ItemsOf(second);
    if ((flags & METH_O) != 0) arguments.positional = {&second, 1};
    if ((flags & METH_KEYWORDS) != 0) arguments.keyword_dict = third;
    const auto original = [&] {
      if ((flags & METH_KEYWORDS) == 0) return definition_->ml_meth(self, second);
      return reinterpret_cast<PyCFunctionWithKeywords>(
          reinterpret_cast<void (*)()>(definition_->ml_meth))(self, second, third);
    };
    return Handle({arguments, original});
  }

  void Swap(bool armed) override {
    method_->d_method = armed ? &diverted_definition_ : definition_;
  }

  static inline std::array<MethodPatch*, kCapacity> patches_{};
  static inline std::size_t count_ = 0;

  PyMethodDescrObject* method_;
  PyMethodDef* definition_;
  PyMethodDef diverted_definition_;
};

// A class method in C is bound anew at each lookup, and scripts keep such copies, as in
// `scale = Scale.apply`. With the convention METH_VARARGS, each copy is called through the
// `tp_call` of all built-in functions, so this patch swaps that.
class ClassMethodPatch final : public Patch {
 public:
  explicit ClassMethodPatch(PyMethodDescrObject* method) : definition_(method->d_method) {
    if ((definition_->ml_flags & METH_VARARGS) == 0) Refuse(reinterpret_cast<PyObject*>(method));
  }

 private:
  static PyObject* Enter(PyObject* callable, PyObject* positional, PyObject* keywords) {
    const PyMethodDef* const called = reinterpret_cast<PyCFunctionObject*>(callable)->m_ml;
    const auto found = std::ranges::find(armed_patches_, called, &ClassMethodPatch::definition_);
    const auto original = [&] { return original_(callable, positional, keywords); };
    if (found == armed_patches_.end()) return original();
    const Arguments arguments{.self = PyCFunction_GET_SELF(callable),
                              .positional = ItemsOf(positional),
                              .keyword_dict = keywords};
    return (*found)->Handle({arguments, original});
  }

  void Swap(bool armed) override {
    if (original_ == nullptr) original_ = PyCFunction_Type.tp_call;
    std::erase(armed_patches_, this);
    if (armed) armed_patches_.push_back(this);
    PyCFunction_Type.tp_call = armed_patches_.empty() ? original_ : Enter;
  }

  static inline auto& armed_patches_ = *new std::vector<const ClassMethodPatch*>();
  static inline ternaryfunc original_ = nullptr;

  const PyMethodDef* definition_;
};

Patch* NewSlotPatch(PyObject* slot) {
  const std::string_view name = reinterpret_cast<PyWrapperDescrObject*>(slot)->d_base->name;
  PyTypeObject* const type = PyDescr_TYPE(slot);
  const PyMappingMethods* const slots = type->tp_as_mapping;
  if (slots == nullptr) Refuse(slot);
  if (name == "__getitem__" && slots->mp_subscript != nullptr) return NewItemPatch(type);
  if (name != "__setitem__" || slots->mp_ass_subscript == nullptr) Refuse(slot);
  return NewItemAssignmentPatch(type);
}

Patch* NewPatch(PyObject* callable) {
  if (PyFunction_Check(callable) != 0) {
    return new FunctionPatch(reinterpret_cast<PyFunctionObject*>(callable));
  }
  if (PyCFunction_Check(callable) != 0) {
    return new BuiltinPatch(reinterpret_cast<PyCFunctionObject*>(callable));
  }
  if (Py_IS_TYPE(callable, &PyWrapperDescr_Type) != 0) return NewSlotPatch(callable);
  if (Py_IS_TYPE(callable, &PyGetSetDescr_Type) != 0) {
    return NewPropertyPatch(reinterpret_cast<PyGetSetDescrObject*>(callable));
  }
  if (Py_IS_TYPE(callable, &PyClassMethodDescr_Type) != 0) {
    return new ClassMethodPatch(reinterpret_cast<PyMethodDescrObject*>(callable));
  }
  if (Py_IS_TYPE(callable, &PyMethodDescr_Type) == 0) Refuse(callable);
  return new MethodPatch(reinterpret_cast<PyMethodDescrObject*>(callable));
}

template <typename Make>
Patch& FindOrMake(PyObject* key, Make make) {
  if (const auto found = Patches().find(key); found != Patches().end()) return *found->second;
  Patch* const patch = make();
  Patches().emplace(Py_NewRef(key), patch);
  return *patch;
}

}  // namespace

Patch& Patch::Of(PyObject* callable) {
  if (PyType_Check(callable) != 0) Refuse(callable);
  return FindOrMake(callable, [&] { return NewPatch(callable); });
}

Patch& Patch::OfItemAssignment(PyTypeObject* type) {
  auto* const key = reinterpret_cast<PyObject*>(type);
  if (type->tp_as_mapping == nullptr || type->tp_as_mapping->mp_ass_subscript == nullptr)
    Refuse(key);
  return FindOrMake(key, [&] { return NewItemAssignmentPatch(type); });
}

void Patch::InterceptInlinedCalls([[maybe_unused]] bool intercept) {
#if PY_MAJOR_VERSION == 3 && PY_MINOR_VERSION == 11
  constexpr _PyFrameEvalFunction kPassThrough = [](PyThreadState* thread,
                                                   _PyInterpreterFrame* frame, int throwing) {
    return StackExtender::Run([&] { return _PyEval_EvalFrameDefault(thread, frame, throwing); });
  };
  // Another evaluator, such as Dynamo's or a debugger's, prevents inlining too, so it stays.
  PyInterpreterState* const interpreter = PyInterpreterState_Get();
  const _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  if (current == _PyEval_EvalFrameDefault || current == kPassThrough) {
    _PyInterpreterState_SetEvalFrameFunc(interpreter,
                                         intercept ? kPassThrough : _PyEval_EvalFrameDefault);
  }
#endif
}

}  // namespace tensortap
