#include "hooks/native/values/value_walker.h"

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace tensortap {
namespace {

// The cache is bounded, because a program may keep creating classes.
constexpr std::size_t kMaxKnownTypes = 4096;

// Returns the text of a str. `storage` holds the text only if it has lone surrogates.
std::string_view TextOf(PyObject* text, std::string& storage) {
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(text, &size)) {
    return {bytes, static_cast<std::size_t>(size)};
  }
  PyErr_Clear();
  return storage = ToText(text);
}

bool IsScalar(PyObject* value) {
  return value == Py_None || PyFloat_CheckExact(value) != 0 || PyLong_CheckExact(value) != 0 ||
         PyBool_Check(value) != 0 || PyUnicode_CheckExact(value) != 0;
}

// Returns false unless `value` is exactly a bool, int, float or str. If this throws, nothing has
// been added.
bool AddScalar(tt_values* out, PyObject* value, bool literal) {
  const auto add_type = [&](std::string_view type) {
    if (!literal) tt_add_type(out, type.data(), type.size());
  };
  if (PyFloat_CheckExact(value) != 0) {
    add_type("float");
    tt_add_real(out, PyFloat_AS_DOUBLE(value));
  } else if (PyLong_CheckExact(value) != 0) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    const std::string digits = overflow == 0 ? "" : ToText(PyRef::Checked(PyObject_Str(value)));
    add_type("int");
    overflow == 0 ? tt_add_integer(out, number)
                  : tt_add_big_integer(out, digits.data(), digits.size());
  } else if (PyBool_Check(value) != 0) {
    add_type("bool");
    tt_add_bool(out, value == Py_True);
  } else if (PyUnicode_CheckExact(value) != 0) {
    std::string storage;
    const std::string_view text = TextOf(value, storage);
    add_type("str");
    tt_add_text(out, text.data(), text.size());
  } else {
    return false;
  }
  return true;
}

}  // namespace

ValueWalker::ValueWalker(TensorDescriber& tensors, PyObject* callbacks,
                         std::function<void()> on_error)
    : tensors_(tensors),
      on_error_(std::move(on_error)),
      classify_(Attribute(callbacks, "classify")),
      expand_(Attribute(callbacks, "expand")),
      spell_(Attribute(callbacks, "spell")),
      spell_keyword_(Attribute(callbacks, "spell_keyword")) {}

void ValueWalker::Add(Description& into, PyObject* value, TensorDescriber::Content content) {
  Walk walk{.into = into, .content = content};
  Visit(walk, value, {});
}

void ValueWalker::AddLiteral(Description& into, PyObject* value) {
  Walk walk{.into = into};
  Visit(walk, value, {.literal = true});
}

void ValueWalker::AddPositional(Description& into, const Arguments& arguments,
                                InputContents contents) {
  Walk walk{.into = into, .content = contents.first};
  tt_begin_list(into.values.get());
  arguments.ForEachPositional([&](PyObject* value) {
    Visit(walk, value, {.depth = 1});
    walk.content = contents.others;
  });
  tt_end(into.values.get());
}

void ValueWalker::AddKeywords(Description& into, const Arguments& arguments,
                              TensorDescriber::Content content) {
  Walk walk{.into = into, .content = content};
  tt_begin_object(into.values.get());
  arguments.ForEachKeyword(
      [&](PyObject* key, PyObject* value) { VisitEntry(walk, key, value, {.depth = 1}); });
  tt_end(into.values.get());
}

void ValueWalker::AddResult(Description& into, PyObject* result, TensorDescriber::Content content) {
  Walk walk{.into = into, .content = content};
  if (PyTuple_Check(result) != 0) {
    Visit(walk, result, {});
    return;
  }
  tt_begin_list(into.values.get());
  Visit(walk, result, {.depth = 1});
  tt_end(into.values.get());
}

void ValueWalker::AddParameters(Description& into, PyObject* parameters) {
  Walk walk{.into = into};
  tt_begin_object(into.values.get());
  ForEachEntry(parameters, [&](PyObject* name, PyObject* parameter) {
    if (parameter != Py_None) VisitEntry(walk, name, parameter, {.depth = 1, .literal = true});
  });
  tt_end(into.values.get());
}

void ValueWalker::ForEachDescribed(PyObject* value, const std::function<void(PyObject*)>& visit) {
  int values_left = kMaxValues;
  FindDescribed(value, visit, 0, values_left);
}

void ValueWalker::ForEachTensor(PyObject* value, const std::function<void(PyObject*)>& visit) {
  int values_left = kMaxValues;
  FindTensors(value, visit, 0, values_left);
}

ValueKind ValueWalker::KindOf(PyObject* value) {
  PyTypeObject* const type = Py_TYPE(value);
  for (const auto& [recent, kind] : recent_kinds_) {
    if (recent == type) return kind;
  }
  auto found = kinds_.find(type);
  if (found == kinds_.end()) {
    PyRef kept = PyRef::Share(reinterpret_cast<PyObject*>(type));
    const auto kind = static_cast<ValueKind>(ToInteger(Call(classify_, kept)));
    if (kinds_.size() >= kMaxKnownTypes) return kind;
    found = kinds_.try_emplace(type, std::move(kept), kind).first;
  }
  recent_kinds_[misses_++ % recent_kinds_.size()] = {type, found->second.second};
  return found->second.second;
}

void ValueWalker::Visit(Walk& walk, PyObject* value, Place place) {
  try {
    VisitOrThrow(walk, value, place);
    return;
  } catch (const PythonError&) {
    on_error_();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    on_error_();
  }
  tt_add_null(walk.into.values.get());
}

// If this throws, nothing has been added.
void ValueWalker::VisitOrThrow(Walk& walk, PyObject* value, Place place) {
  tt_values* const out = walk.into.values.get();
  if (--walk.values_left == -1) {
    PyErr_Format(PyExc_OverflowError, "a call has more than %d values; the rest are null",
                 kMaxValues);
    throw PythonError();
  }
  if (place.depth > kMaxDepth && !place.literal && value != Py_None &&
      !std::exchange(walk.was_too_deep, true)) {
    PyErr_Format(PyExc_OverflowError, "a call has values nested over %d deep; those are null",
                 kMaxDepth);
    throw PythonError();
  }
  if (value == Py_None || walk.values_left < 0 || (place.depth > kMaxDepth && !place.literal)) {
    tt_add_null(out);
    return;
  }
  if (AddScalar(out, value, place.literal)) return;

  switch (KindOf(value)) {
    case ValueKind::kPlainTensor:
    case ValueKind::kTensorSubclass:
    case ValueKind::kArray:
      VisitTensor(walk, value, nullptr);
      break;
    case ValueKind::kLabelled: {
      const auto parts = ItemsOf(value);
      IsTensor(parts[0]) ? VisitTensor(walk, parts[0], parts[1]) : Visit(walk, parts[0], place);
      break;
    }
    case ValueKind::kSequence:
      tt_begin_list(out);
      ForEachItem(value, [&](PyObject* item) { Visit(walk, item, place.Inside()); });
      tt_end(out);
      break;
    case ValueKind::kMapping:
      tt_begin_object(out);
      ForEachEntry(value, [&](PyObject* key, PyObject* item) {
        VisitEntry(walk, key, item, place.Inside());
      });
      tt_end(out);
      break;
    case ValueKind::kExpanded:
      Visit(walk, Call(expand_, value), place);
      break;
    case ValueKind::kLiteral:
      Visit(walk, Call(spell_, value), {.depth = place.depth, .literal = true});
      break;
    case ValueKind::kOpaque:
      if (PyCapsule_IsValid(value, kDescriptionCapsule) != 0) {
        const auto* part =
            static_cast<Description*>(PyCapsule_GetPointer(value, kDescriptionCapsule));
        tt_add_values(out, part->values.get());
      } else {
        tt_add_null(out);
      }
      break;
  }
}

void ValueWalker::VisitTensor(Walk& walk, PyObject* tensor, PyObject* labels) {
  const bool may_be_plain = KindOf(tensor) == ValueKind::kPlainTensor;
  if (const PyRef details = tensors_.Add(walk.into, tensor, may_be_plain, walk.content, labels)) {
    Walk apart{.into = walk.into};
    Visit(apart, details, {.literal = true});
  }
}

void ValueWalker::VisitEntry(Walk& walk, PyObject* key, PyObject* value, Place place) {
  PyRef spelt;
  try {
    const PyRef name =
        PyUnicode_Check(key) != 0 ? PyRef::Share(key) : PyRef::Checked(PyObject_Str(key));
    std::string storage;
    const std::string_view text = TextOf(name, storage);
    if (!place.literal && value != Py_None && (text == "dtype" || text == "device")) {
      spelt = Call(spell_keyword_, name, value);
    }
    tt_add_text(walk.into.values.get(), text.data(), text.size());
  } catch (const PythonError&) {
    on_error_();
    return;
  }
  if (spelt == nullptr || spelt.is_none()) {
    Visit(walk, value, place);
  } else {
    Visit(walk, spelt, {.depth = place.depth, .literal = true});
  }
}

void ValueWalker::FindDescribed(PyObject* value, const std::function<void(PyObject*)>& visit,
                                int depth, int& values_left) {
  if (depth > kMaxDepth || --values_left < 0 || IsScalar(value)) return;
  const auto inside = [&](PyObject* item) { FindDescribed(item, visit, depth + 1, values_left); };
  switch (KindOf(value)) {
    case ValueKind::kPlainTensor:
    case ValueKind::kTensorSubclass:
    case ValueKind::kArray:
      return visit(value);
    case ValueKind::kMapping:
      return ForEachEntry(value, [&](PyObject* /*key*/, PyObject* item) { inside(item); });
    case ValueKind::kExpanded:
      return FindDescribed(Call(expand_, value), visit, depth, values_left);
    case ValueKind::kLiteral:
      return FindDescribed(Call(spell_, value), visit, depth, values_left);
    case ValueKind::kOpaque:
      return;
    default:  // Every other kind is a list or a tuple.
      return ForEachItem(value, inside);
  }
}

void ValueWalker::FindTensors(PyObject* value, const std::function<void(PyObject*)>& visit,
                              int depth, int& values_left) {
  if (depth > kMaxDepth || --values_left < 0 || IsScalar(value)) return;
  const auto inside = [&](PyObject* item) { FindTensors(item, visit, depth + 1, values_left); };
  if (PyTuple_Check(value) != 0 || PyList_Check(value) != 0) {
    ForEachItem(value, inside);
  } else if (PyDict_Check(value) != 0) {
    ForEachEntry(value, [&](PyObject* /*key*/, PyObject* item) { inside(item); });
  } else if (IsTensor(value)) {
    visit(value);
  }
}

}  // namespace tensortap
