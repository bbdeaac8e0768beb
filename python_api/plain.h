// Recognises the plainest tensors, and makes room for results like them, in few calls.
#pragma once

#include <algorithm>
#include <optional>

#include "tensors.h"

namespace fk::bindings {

struct PlainNames {
  py::handle is_cpu = Torch::name("is_cpu"), is_neg = Torch::name("is_neg"),
             layout = Torch::name("layout"), requires_grad = Torch::name("requires_grad");
  py::handle tensor = Torch::attribute("Tensor"), strided = Torch::attribute("strided"),
             int64 = Torch::attribute("int64"), boolean = Torch::attribute("bool"),
             empty_like = Torch::attribute("empty_like");
  py::handle parameter = py::object(Torch::attribute("nn").attr("Parameter")).release();
  py::handle scalar = Torch::attribute("zeros")(py::tuple(), py::arg("dtype") = torch->float32,
                                                py::arg("device") = "cpu")
                          .release();
};

inline const PlainNames* names = nullptr;

// A CPU tensor that is no subclass, is not empty, and whose memory simply holds its values.
class Plain {
 public:
  static std::optional<Plain> of(py::handle tensor, py::handle dtype) {
    const py::handle type = py::type::handle_of(tensor);
    if (!type.is(names->tensor) && !type.is(names->parameter)) return {};
    if (!py::getattr(tensor, names->is_cpu).is(py::handle(Py_True))) return {};
    if (!py::getattr(tensor, torch->dtype).is(dtype)) return {};
    if (!py::getattr(tensor, names->layout).is(names->strided)) return {};
    if (!call(tensor, names->is_neg).is(py::handle(Py_False))) return {};
    try {
      const Plain plain(tensor);
      return plain.data && plain.elements() > 0 ? std::optional(plain) : std::nullopt;
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return {};  // A nested tensor has no shape, and a wrapper no memory.
    }
  }

  // One contiguous value for each of `rows`.
  static std::optional<Plain> per_row(py::handle tensor, py::handle dtype, int64_t rows) {
    const auto plain = of(tensor, dtype);
    const bool fits = plain && plain->shape.count == 1 && plain->shape.at[0] == rows;
    return fits && plain->is_contiguous() ? plain : std::nullopt;
  }

  bool has_shape_of(const Plain& other) const {
    return shape.count == other.shape.count && std::equal(shape.at, shape.at + 4, other.shape.at);
  }

  bool requires_grad() const {
    return py::getattr(tensor, names->requires_grad).is(py::handle(Py_True));
  }

  bool is_contiguous() const {
    int64_t stride = 1;
    for (int64_t axis = std::min<int64_t>(shape.count, 4) - 1; axis >= 0; --axis) {
      if (strides.at[axis] != stride) return false;
      stride *= shape.at[axis];
    }
    return true;
  }

  // The rest is for float32 `(batch[, heads], classes)`.
  int64_t batch() const { return shape.at[0]; }
  int64_t heads() const { return shape.count == 3 ? shape.at[1] : 1; }
  int64_t classes() const { return shape.at[shape.count - 1]; }

  View view() const {
    return {data, Type::float32, strides.at[0], shape.count == 3 ? strides.at[1] : 0,
            strides.at[shape.count - 1]};
  }

  // A new contiguous tensor of this shape, which `view` is set to.
  py::object room(View& view) const {
    py::object result = is_contiguous() ? empty_like(tensor)
                                        : tensor.attr(torch->new_empty)(tensor.attr(torch->shape));
    view = {address_of<void>(result), Type::float32, heads() * classes(), classes(), 1};
    return result;
  }

  static py::object empty_like(py::handle like) {
    return owned(PyObject_CallOneArg(names->empty_like.ptr(), like.ptr()));
  }

  py::handle tensor;
  Numbers shape, strides;
  void* data;

 private:
  explicit Plain(py::handle from)
      : tensor(from),
        shape(shape_of(from)),
        strides(call(from, torch->stride)),
        data(reinterpret_cast<void*>(integer(call(from, torch->data_ptr)))) {}

  int64_t elements() const {
    int64_t product = 1;
    for (int64_t axis = 0; axis < shape.count && axis < 4; ++axis) product *= shape.at[axis];
    return product;
  }
};

}  // namespace fk::bindings
