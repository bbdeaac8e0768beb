// Reads and allocates torch tensors through their Python methods, so nothing of torch is linked
// and one build serves every version of it.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

#include "common/arguments.h"

namespace fk::bindings {

namespace py = pybind11;

// Looked up once and never freed: at small shapes a lookup by text would cost as much as a kernel.
struct Torch {
  static py::handle name(const char* text) { return PyUnicode_InternFromString(text); }
  static py::handle attribute(const char* text) {
    return py::object(py::module_::import("torch").attr(text)).release();
  }

  py::handle data_ptr = name("data_ptr"), stride = name("stride"), shape = name("shape"),
             dtype = name("dtype"), new_empty = name("new_empty"), get_device = name("get_device"),
             is_contiguous = name("is_contiguous"), requires_grad = name("requires_grad");
  py::handle dtype_keyword = py::make_tuple(dtype).release();
  py::handle float16 = attribute("float16"), bfloat16 = attribute("bfloat16"),
             float32 = attribute("float32"), float64 = attribute("float64"),
             int64 = attribute("int64");
  py::handle empty_like = attribute("empty_like");
  py::handle host_scalar =
      attribute("zeros")(py::tuple(), py::arg("dtype") = float32, py::arg("device") = "cpu")
          .release();
};

inline const Torch* torch = nullptr;

inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object call(py::handle object, py::handle method) {
  return owned(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
}

inline bool flag(py::handle value) { return value.ptr() == Py_True; }

inline int64_t integer(py::handle number) {
  const long long value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

// A borrowed tuple, named or not, or a torch.Size.
class Items {
 public:
  explicit Items(py::handle tuple) : tuple_(tuple.ptr()) {
    if (!PyTuple_Check(tuple_)) throw py::type_error("expected a tuple");
  }
  int64_t size() const { return PyTuple_GET_SIZE(tuple_); }
  py::handle operator[](int64_t position) const {
    if (position < 0 || position >= size()) throw py::index_error("too few items");
    return PyTuple_GET_ITEM(tuple_, position);
  }

 private:
  PyObject* tuple_;
};

// The first of a tensor's sizes or strides.
struct Numbers {
  static constexpr int kMost = 4;
  int64_t count = 0, at[kMost] = {};

  Numbers() = default;
  explicit Numbers(const py::object& tuple) : count(Items(tuple).size()) {
    for (int n = 0; n < count && n < kMost; ++n) at[n] = integer(Items(tuple)[n]);
  }
};

inline Numbers shape_of(py::handle tensor) { return Numbers(py::getattr(tensor, torch->shape)); }
inline Numbers strides_of(py::handle tensor) { return Numbers(call(tensor, torch->stride)); }

// Null for None.
template <class T>
T* address_of(py::handle tensor) {
  if (tensor.is_none()) return nullptr;
  T* address = reinterpret_cast<T*>(integer(call(tensor, torch->data_ptr)));
  // A freed storage keeps its tensor's shape.
  if (!address && integer(tensor.attr("numel")()) > 0) {
    throw std::invalid_argument("an input tensor has no memory");
  }
  return address;
}

inline Type type_of(py::handle dtype) {
  if (dtype.is(torch->float16)) return Type::float16;
  return dtype.is(torch->bfloat16) ? Type::bfloat16 : Type::float32;
}

inline View view_of(py::handle tensor, bool planes = false) {
  if (tensor.is_none()) return {};
  void* const data = address_of<void>(tensor);
  const Type type = type_of(py::getattr(tensor, torch->dtype));
  const Numbers strides = strides_of(tensor);
  if (planes) return {data, type, strides.at[2], strides.at[0], strides.at[1]};
  const bool has_heads = strides.count == 3;
  return {data, type, strides.at[0], has_heads ? strides.at[1] : 0, strides.at[has_heads ? 2 : 1]};
}

// An uninitialised tensor on the device of `like`.
inline py::object new_empty(py::handle like, py::handle dtype, py::handle shape) {
  PyObject* arguments[] = {like.ptr(), shape.ptr(), dtype.ptr()};
  return owned(
      PyObject_VectorcallMethod(torch->new_empty.ptr(), arguments, 2, torch->dtype_keyword.ptr()));
}

template <class... Sizes>
py::object allocate(py::handle like, py::handle dtype, Sizes... sizes) {
  return new_empty(like, dtype, py::make_tuple(sizes...));
}

// It takes a third of the time of new_empty.
inline py::object empty_like(py::handle like) {
  return owned(PyObject_CallOneArg(torch->empty_like.ptr(), like.ptr()));
}

constexpr int64_t kFewestPooled = 1 << 18;  // elements

// As in fuzzykernels/backends/pool.py, to which it leaves all but the commonest case.
inline py::object contiguous_like(py::handle like, py::handle dtype, bool may_be_pooled) {
  if (!may_be_pooled && py::getattr(like, torch->dtype).is(dtype) &&
      flag(call(like, torch->is_contiguous))) {
    return empty_like(like);
  }
  static const py::handle pool = py::module_::import("fuzzykernels.backends.pool").release();
  return pool.attr("contiguous_like")(like, dtype);
}

}  // namespace fk::bindings
