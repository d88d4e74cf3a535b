#include "hooks/native/mindspore/autograd.h"

namespace tensortap {

MindSporeAutograd::MindSporeAutograd(HookContext& context, PyObject* callbacks)
    : GraphAutograd(context, callbacks),
      tensor_type_(Attribute(callbacks, "tensor_type")),
      requires_grad_(tensor_type_, "_requires_grad"),
      grad_node_(tensor_type_, "_grad_node"),
      output_index_(tensor_type_, "_output_index"),
      tracks_gradients_(Attribute(callbacks, "tracks_gradients")),
      parameters_of_(Attribute(callbacks, "parameters_of")),
      watch_leaf_(Attribute(callbacks, "watch_leaf")) {}

std::unique_ptr<Autograd::CallWatch> MindSporeAutograd::WatchApi(std::string_view name,
                                                                 const Arguments& arguments) {
  std::unique_ptr<GraphCallWatch> watch = Watch(arguments, GraphCallWatch::Reach::kOnlyArguments);
  if (watch != nullptr && name.starts_with("Primitive.")) watch->ListLastFirst();
  return watch;
}

std::unique_ptr<GraphCallWatch> MindSporeAutograd::Watch(const Arguments& arguments,
                                                         GraphCallWatch::Reach reach) {
  if (Call(tracks_gradients_).get() != Py_True) return nullptr;
  return std::make_unique<GraphCallWatch>(*this, CurrentOrNewGraph(), arguments, reach);
}

}  // namespace tensortap
