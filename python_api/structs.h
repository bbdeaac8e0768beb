// The named tuples of fuzzykernels/backends/interface.py as the structs of common/arguments.h.
#pragma once

#include "tensors.h"

namespace fk::bindings {

inline bool flag(py::handle value) { return value.ptr() == Py_True; }

inline Scalar scalar_of(py::handle weight) {
  if (PyFloat_Check(weight.ptr())) return {nullptr, PyFloat_AS_DOUBLE(weight.ptr())};
  return {address_of<const float>(weight), 0};
}

inline Pair pair_of(py::handle tuple) {
  const Items in(tuple);
  const Numbers shape = shape_of(in[0]);
  return {shape.at[0],
          shape.count == 3 ? shape.at[1] : 1,
          shape.at[shape.count - 1],
          view_of(in[0]),
          view_of(in[1]),
          view_of(in[2]),
          address_of<const int64_t>(in[3]),
          address_of<const bool>(in[4]),
          flag(in[5]),
          !in[1].is_none()};
}

// Strides go a row and then a head, or a head alone. A scalar has none.
inline Seed seed_of(py::handle gradient, bool per_row) {
  if (gradient.is_none()) return {};
  const Numbers strides(call(gradient, torch->stride));
  return {address_of<const float>(gradient), per_row ? strides.at[0] : 0,
          strides.at[per_row ? 1 : 0]};
}

inline Upstream upstream_of(py::handle saved, py::handle terms, int scale) {
  const Items in(terms);
  return {address_of<const Saved>(saved), address_of<const float>(in[0]), seed_of(in[1], true),
          seed_of(in[2], false), float(scale)};
}

inline Temporal temporal_of(py::handle logits, py::handle labels, py::handle targets,
                            bool are_differences = false) {
  const Numbers shape = shape_of(logits);
  return {shape.at[0],      shape.at[1],    view_of(logits), address_of<const int64_t>(labels),
          view_of(targets), are_differences};
}

inline Memory memory_of(py::handle tuple) {
  if (tuple.is_none()) return {};
  const Items in(tuple);
  return {address_of<float>(in[0]), address_of<int64_t>(in[1]), address_of<const int64_t>(in[2]),
          shape_of(in[1]).at[0],    scalar_of(in[3]).value,     flag(in[4])};
}

// The sums that a finishing step reads.
struct Sums {
  Tally* tallies;
  float* joints;
  Parts parts;
  int64_t heads, classes;

  int64_t saved_floats() const { return 4 + (joints ? heads * classes * classes : 0); }
};

inline Finish finish_of(const Sums& sums, py::handle weights, bool average, py::handle terms,
                        py::handle saved) {
  const Items weight(weights), out(terms);
  return {sums.tallies,
          sums.parts.tallies,
          sums.joints,
          sums.parts.joints,
          sums.heads,
          sums.classes,
          scalar_of(weight[0]),
          scalar_of(weight[1]),
          scalar_of(weight[2]),
          scalar_of(weight[3]).value,
          average,
          !average && !out[2].is_none() && shape_of(out[2]).count == 1,
          address_of<float>(out[0]),
          address_of<float>(out[1]),
          address_of<float>(out[2]),
          address_of<Saved>(saved)};
}

}  // namespace fk::bindings
