// The functions that every compiled backend offers to fuzzykernels/backends/native.py.
//
// Arguments come as tuples in the order of the structs in common/arguments.h, with addresses as
// integers. Python has checked them; these bindings are private.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

#include "common/arguments.h"

namespace fk::bindings {

namespace py = pybind11;

// Reads a tuple's items in order. Braced lists evaluate left to right, so they can be built from
// it.
class Fields {
 public:
  explicit Fields(py::handle tuple) : tuple_(py::reinterpret_borrow<py::tuple>(tuple)) {}

  int64_t integer() { return next().cast<int64_t>(); }
  double real() { return next().cast<double>(); }
  bool flag() { return next().cast<bool>(); }

  template <class T>
  T* pointer() {
    return reinterpret_cast<T*>(next().cast<uintptr_t>());
  }

  Scalar scalar() {
    Fields fields(next());
    return {fields.pointer<const float>(), fields.real()};
  }

  View view(int64_t elements) { return view_of(next(), elements); }

  // None, or (address, type, strides) with two or three strides.
  static View view_of(py::handle item, int64_t elements) {
    if (item.is_none()) return {};
    Fields fields(item);
    View view{fields.pointer<void>(), Type(fields.integer())};
    if (!view.data && elements > 0) throw std::invalid_argument("an input tensor has no memory");
    Fields strides(fields.next());
    view.row_stride = strides.integer();
    if (strides.tuple_.size() == 3) view.head_stride = strides.integer();
    view.class_stride = strides.integer();
    return view;
  }

  // As a view, with a stride a row and then a head, or one a head alone; any may be missing.
  Seed seed(bool per_row) {
    const py::handle item = next();
    if (item.is_none()) return {};
    Fields fields(item);
    Seed seed{fields.pointer<const float>()};
    fields.next();
    Fields strides(fields.next());
    if (per_row && strides.more()) seed.row_stride = strides.integer();
    if (strides.more()) seed.head_stride = strides.integer();
    return seed;
  }

 private:
  bool more() const { return position_ < tuple_.size(); }

  py::handle next() {
    if (!more()) throw std::invalid_argument("too few fields");
    return PyTuple_GET_ITEM(tuple_.ptr(), position_++);
  }

  py::tuple tuple_;
  size_t position_ = 0;
};

inline Pair pair_of(const py::tuple& tuple) {
  Fields in(tuple);
  const int64_t batch = in.integer(), heads = in.integer(), classes = in.integer();
  return {batch,
          heads,
          classes,
          in.view(batch),
          in.view(batch),
          in.view(batch),
          in.pointer<const int64_t>(),
          in.pointer<const bool>(),
          in.flag()};
}

inline Upstream upstream_of(const py::tuple& tuple) {
  Fields in(tuple);
  return {in.pointer<const Saved>(), in.pointer<const float>(), in.seed(true), in.seed(false),
          float(in.integer())};
}

inline Temporal temporal_of(const py::tuple& tuple) {
  Fields in(tuple);
  const int64_t batch = in.integer();
  return {batch,          in.integer(), in.view(batch), in.pointer<const int64_t>(),
          in.view(batch), in.flag()};
}

inline Memory memory_of(const py::object& tuple) {
  if (tuple.is_none()) return {};
  Fields in(tuple);
  const Memory memory{in.pointer<float>(),
                      in.pointer<int64_t>(),
                      in.pointer<const int64_t>(),
                      in.integer(),
                      in.real(),
                      in.flag()};
  if (!memory.averages || !memory.counts) throw std::invalid_argument("the ensemble has no memory");
  return memory;
}

inline Finish finish_of(const py::tuple& tuple) {
  Fields in(tuple);
  return {in.pointer<const Tally>(),
          in.integer(),
          in.pointer<const float>(),
          in.integer(),
          in.integer(),
          in.integer(),
          in.scalar(),
          in.scalar(),
          in.scalar(),
          in.real(),
          in.flag(),
          in.flag(),
          in.pointer<float>(),
          in.pointer<float>(),
          in.pointer<float>(),
          in.pointer<Saved>()};
}

inline Ema ema_of(const py::tuple& tuple) {
  Fields in(tuple);
  const int64_t rows = in.integer(), columns = in.integer(), size = rows * columns;
  return {rows,          columns,       in.view(size), in.view(size),
          in.view(size), in.view(size), in.real(),     in.pointer<const int64_t>(),
          in.integer(),  in.flag()};
}

template <class Function, class... Arguments>
void without_gil(Function function, const Arguments&... arguments) {
  const py::gil_scoped_release released;
  function(arguments...);
}

template <class Backend>
void define(py::module_& module) {
  using Where = typename Backend::Where;
  module.attr("widest_joint") = Backend::widest_joint;
  module.def("parts", [](int64_t batch, int64_t heads, int64_t classes, bool with_joint) {
    const Parts parts = Backend::parts(batch, heads, classes, with_joint);
    return py::make_tuple(parts.tallies, parts.joints);
  });
  module.def("pair_sums", [](Where where, const py::tuple& pair, const py::tuple& sums) {
    Fields out(sums);
    without_gil(Backend::pair_sums, where, pair_of(pair),
                PairSums{out.pointer<Tally>(), out.pointer<float>(), out.pointer<float>(),
                         out.pointer<float>()});
  });
  module.def("finish", [](Where where, const py::tuple& arguments) {
    without_gil(Backend::finish, where, finish_of(arguments));
  });
  module.def("pair_gradients", [](Where where, const py::tuple& pair, const py::tuple& upstream,
                                  const py::tuple& gradients) {
    Fields out(gradients);
    without_gil(Backend::pair_gradients, where, pair_of(pair), upstream_of(upstream),
                PairGradients{out.pointer<const float>(), out.view(0), out.view(0), out.view(0)});
  });
  module.def("temporal_sums", [](Where where, const py::tuple& inputs, const py::object& memory,
                                 const py::tuple& sums) {
    Fields out(sums);
    without_gil(Backend::temporal_sums, where, temporal_of(inputs), memory_of(memory),
                TemporalSums{out.pointer<Tally>(), out.pointer<float>(), out.flag()});
  });
  module.def("ensemble_update", [](Where where, const py::tuple& inputs, const py::tuple& memory) {
    without_gil(Backend::ensemble_update, where, temporal_of(inputs), memory_of(memory));
  });
  module.def("temporal_gradient", [](Where where, const py::tuple& inputs,
                                     const py::tuple& upstream, const py::tuple& out) {
    without_gil(Backend::temporal_gradient, where, temporal_of(inputs), upstream_of(upstream),
                Fields::view_of(out, 0));
  });
  module.def("ema", [](Where where, const py::tuple& arguments) {
    without_gil(Backend::ema, where, ema_of(arguments));
  });
}

}  // namespace fk::bindings
