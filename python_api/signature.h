// All that the losses' checks read of a call's tensors, as bytes. Python knows a call by them.
#pragma once

#include "tensors.h"

namespace fk::bindings {

// A subclass gives its type alone, and Python never remembers a call that has one.
inline py::object signature(py::handle arguments) {
  static const py::handle tensor = Torch::attribute("Tensor"),
                          parameter =
                              py::object(Torch::attribute("nn").attr("Parameter")).release(),
                          device = Torch::name("device"), is_neg = Torch::name("is_neg"),
                          is_inference = Torch::name("is_inference");
  constexpr int64_t kMostArguments = 16, kMostAxes = 8, kMostFacts = kMostAxes + 5;
  const Items items(arguments);
  if (items.size() > kMostArguments) throw py::type_error("too many arguments");
  int64_t facts[kMostArguments * kMostFacts], *end = facts;
  const auto identity = [](py::handle object) { return reinterpret_cast<int64_t>(object.ptr()); };
  for (int n = 0; n < items.size(); ++n) {
    const py::handle given = items[n], type = py::type::handle_of(given);
    *end++ = identity(type);
    if (!type.is(tensor) && !type.is(parameter)) continue;
    const py::object sizes = py::getattr(given, torch->shape);
    const Items shape(sizes);
    if (shape.size() > kMostAxes) throw py::type_error("too many axes");
    *end++ = shape.size();
    for (int axis = 0; axis < shape.size(); ++axis) *end++ = integer(shape[axis]);
    *end++ = identity(py::getattr(given, torch->dtype));  // torch's types are never freed
    *end++ = py::hash(py::getattr(given, device));
    const bool requires_grad = flag(py::getattr(given, torch->requires_grad));
    *end++ = requires_grad + 2 * (!requires_grad && flag(call(given, is_inference))) +
             4 * flag(call(given, torch->is_contiguous)) + 8 * flag(call(given, is_neg));
  }
  return py::bytes(reinterpret_cast<const char*>(facts), (end - facts) * sizeof(int64_t));
}

}  // namespace fk::bindings
