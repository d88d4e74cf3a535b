#include "hooks/native/cpython/slot_patches.h"

#include <unordered_map>

namespace tensortap {
namespace {

// Each subclass has its own copy of a mapping slot, so this patches all of them.
template <typename Derived, typename Function, Function PyMappingMethods::* Slot>
class MappingPatch : public Patch {
  friend Derived;

  explicit MappingPatch(PyTypeObject* type) : type_(type), original_(type->tp_as_mapping->*Slot) {}

  // Returns null, with an error set, if no patch covers the object.
  static const Derived* PatchFor(PyObject* self) {
    for (const auto& [type, patch] : all_) {
      if (PyObject_TypeCheck(self, type) != 0) return static_cast<const Derived*>(patch);
    }
    PyErr_BadArgument();
    return nullptr;
  }

  [[nodiscard]] Function original() const { return original_; }

  void Swap(bool armed) override {
    all_[type_] = this;
    Replace(type_, armed ? original_ : Derived::Enter, armed ? Derived::Enter : original_);
  }

  // NOLINTNEXTLINE(misc-no-recursion): the depth is that of the class hierarchy.
  static void Replace(PyTypeObject* type, Function from, Function to) {
    if (type->tp_as_mapping->*Slot == from) type->tp_as_mapping->*Slot = to;
    const PyRef list_subclasses =
        Attribute(reinterpret_cast<PyObject*>(&PyType_Type), "__subclasses__");
    ForEachItem(Call(list_subclasses, reinterpret_cast<PyObject*>(type)), [&](PyObject* subclass) {
      Replace(reinterpret_cast<PyTypeObject*>(subclass), from, to);
    });
  }

  static inline auto& all_ = *new std::unordered_map<PyTypeObject*, const MappingPatch*>();

  PyTypeObject* type_;
  Function original_;
};

class ItemPatch final
    : public MappingPatch<ItemPatch, binaryfunc, &PyMappingMethods::mp_subscript> {
 public:
  explicit ItemPatch(PyTypeObject* type) : MappingPatch(type) {}

  static PyObject* Enter(PyObject* self, PyObject* key) {
    const ItemPatch* const patch = PatchFor(self);
    if (patch == nullptr) return nullptr;
    const auto original = [&] { return patch->original()(self, key); };
    return patch->Handle({{.self = self, .positional = {&key, 1}}, original});
  }
};

class ItemAssignmentPatch final
    : public MappingPatch<ItemAssignmentPatch, objobjargproc, &PyMappingMethods::mp_ass_subscript> {
 public:
  explicit ItemAssignmentPatch(PyTypeObject* type) : MappingPatch(type) {}

  static int Enter(PyObject* self, PyObject* key, PyObject* value) {
    const ItemAssignmentPatch* const patch = PatchFor(self);
    if (patch == nullptr) return -1;
    if (value == nullptr) return patch->original()(self, key, value);  // This is a deletion.
    PyObject* const positional[] = {key, value};
    const auto original = [&] {
      return patch->original()(self, key, value) == 0 ? Py_NewRef(Py_None) : nullptr;
    };
    const PyRef result =
        PyRef::Adopt(patch->Handle({{.self = self, .positional = positional}, original}));
    return result == nullptr ? -1 : 0;
  }
};

class PropertyPatch final : public Patch {
 public:
  explicit PropertyPatch(PyGetSetDescrObject* property)
      : property_(property), definition_(property->d_getset), diverted_definition_(*definition_) {
    diverted_definition_.get = Get;
    diverted_definition_.set = definition_->set == nullptr ? nullptr : Set;
    diverted_definition_.closure = this;
  }

 private:
  static PyObject* Get(PyObject* self, void* closure) {
    const auto& patch = *static_cast<const PropertyPatch*>(closure);
    const auto original = [&] { return patch.definition_->get(self, patch.definition_->closure); };
    return patch.Handle({{.self = self, .positional = {}}, original});
  }

  static int Set(PyObject* self, PyObject* value, void* closure) {
    const PyGetSetDef& definition = *static_cast<const PropertyPatch*>(closure)->definition_;
    return definition.set(self, value, definition.closure);
  }

  void Swap(bool armed) override {
    property_->d_getset = armed ? &diverted_definition_ : definition_;
  }

  PyGetSetDescrObject* property_;
  PyGetSetDef* definition_;
  PyGetSetDef diverted_definition_;
};

}  // namespace

Patch* NewItemPatch(PyTypeObject* type) { return new ItemPatch(type); }
Patch* NewItemAssignmentPatch(PyTypeObject* type) { return new ItemAssignmentPatch(type); }
Patch* NewPropertyPatch(PyGetSetDescrObject* property) { return new PropertyPatch(property); }

}  // namespace tensortap
