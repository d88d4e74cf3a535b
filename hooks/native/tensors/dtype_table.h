// Maps a framework's dtype objects to their element types and their names in the session.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "client/tensortap.h"
#include "hooks/native/cpython/py_ref.h"

namespace tensortap {

class DtypeTable {
 public:
  struct Dtype {
    tt_element_type element_type;
    std::uint32_t name;
  };

  DtypeTable(tt_session* session, PyObject* callbacks)
      : session_(session), element_types_(Attribute(callbacks, "element_types")) {}

  Dtype Find(PyObject* object) {
    for (const Known& known : known_) {
      if (known.object.get() == object) return known.dtype;
    }
    PyObject* const code = PyDict_GetItem(element_types_, object);
    const Dtype dtype{.element_type = code == nullptr
                                          ? TT_UNKNOWN
                                          : static_cast<tt_element_type>(ToInteger(code)),
                      .name = tt_define_name(session_, TT_NAME_TEXT,
                                             ToText(PyRef::Checked(PyObject_Str(object))).c_str())};
    if (known_.size() < kMaxKnown)
      known_.push_back({.object = PyRef::Share(object), .dtype = dtype});
    return dtype;
  }

 private:
  // The cache is bounded because MindSpore may make new objects for the same dtype.
  static constexpr std::size_t kMaxKnown = 64;

  struct Known {
    PyRef object;
    Dtype dtype;
  };

  tt_session* session_;
  PyRef element_types_;
  std::vector<Known> known_;
};

}  // namespace tensortap
