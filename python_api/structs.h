// The Call and Backward of fuzzykernels/backends/interface.py as the structs of common/arguments.h.
#pragma once

#include "tensors.h"

namespace fk::bindings {

// A field of a Call, which holds the reference.
#define FK_FIELD(of, field)                                 \
  py::handle(py::getattr(of, [] {                           \
    static const py::handle interned = Torch::name(#field); \
    return interned;                                        \
  }()))

struct BackwardFields {
  const Items items;
  const py::handle saved = items[0], intermediate = items[1], grad_outputs = items[2],
                   gradients = items[3], precomputed = items[4], scale = items[5],
                   grad_probs = items[6], rows = items[7];
};

// A loss's results, or their gradients, by name. None for a term that it does not return.
struct TermFields {
  py::handle total = Py_None, supervised = Py_None, unsupervised = Py_None;

  TermFields(Kind kind, py::handle tuple) {
    const Items results(tuple);
    if (has_total(kind)) {
      total = results[0], supervised = results[1], unsupervised = results[2];
    } else {
      (has_joint(kind) ? unsupervised : supervised) = results[0];
    }
  }
};

// Each kind's number, by its name.
inline py::handle kinds() {
#define FK_ENTRY(name) py::arg(#name) = int(Kind::name),
  static const py::handle numbers = py::dict(FK_KINDS(FK_ENTRY) * *py::dict()).release();
#undef FK_ENTRY
  return numbers;
}

inline Reduction reduction_of(py::handle call) {
  const py::handle name = FK_FIELD(call, reduction);
  if (PyUnicode_CompareWithASCIIString(name.ptr(), "mean") == 0) return Reduction::mean;
  return PyUnicode_CompareWithASCIIString(name.ptr(), "sum") == 0 ? Reduction::sum
                                                                  : Reduction::none;
}

inline double number_of(py::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
  return number;
}

inline Scalar scalar_of(py::handle weight) {
  if (PyFloat_Check(weight.ptr()) || PyLong_Check(weight.ptr()))
    return {nullptr, number_of(weight)};
  return {address_of<const float>(weight), 0};
}

inline Setting setting_of(py::handle given) {
  const auto [data, value] = scalar_of(given);
  return {data, float(value), value ? float(1 / value) : 0};
}

inline Kind kind_of(py::handle call) { return Kind(integer(kinds()[FK_FIELD(call, kind)])); }

// The full size is that of the labels, whether they are given or to be written.
inline void upsample(Inputs& in, py::handle call) {
  const Numbers small = shape_of(FK_FIELD(call, anchor)), full = shape_of(FK_FIELD(call, labels));
  const Numbers strides = strides_of(FK_FIELD(call, anchor));
  in.upsampling = {small.at[2], small.at[3], strides.at[2],
                   full.at[1],  full.at[2],  flag(FK_FIELD(call, align_corners))};
  in.heads = small.at[0], in.batch = full.at[1] * full.at[2], in.anchor.row_stride = strides.at[3];
}

inline Inputs inputs_of(py::handle call) {
  Inputs in{};
  in.kind = kind_of(call);
  in.from_logits = flag(FK_FIELD(call, from_logits));
  in.planes = integer(FK_FIELD(call, class_dim)) == 1;
  const Numbers shape = shape_of(FK_FIELD(call, anchor));
  in.batch = shape.at[in.planes ? 2 : 0];
  in.heads = shape.count == 3 ? shape.at[in.planes ? 0 : 1] : 1;
  in.classes = shape.at[in.planes ? 1 : shape.count - 1];
  in.anchor = view_of(FK_FIELD(call, anchor), in.planes);
  in.positive = view_of(FK_FIELD(call, positive), in.planes);
  in.negative = view_of(FK_FIELD(call, negative), in.planes);
  in.targets = view_of(FK_FIELD(call, targets), in.planes);
  in.labels = address_of<const int64_t>(FK_FIELD(call, labels));
  in.mask = address_of<const bool>(FK_FIELD(call, mask));
  in.ignore_index = in.labels ? integer(FK_FIELD(call, ignore_index)) : -1;
  if (is_upsampled(in.kind)) upsample(in, call);
  if (is_divergence(in.kind)) {
    in.smoothing = float(number_of(FK_FIELD(call, label_smoothing)));
    in.center = address_of<const float>(FK_FIELD(call, center));
    in.sample_weight = address_of<const float>(FK_FIELD(call, sample_weight));
    in.class_weight = address_of<const float>(FK_FIELD(call, class_weight));
    in.temperature = setting_of(FK_FIELD(call, temperature));
    in.student_temperature = setting_of(FK_FIELD(call, student_temperature));
    in.threshold = setting_of(FK_FIELD(call, threshold));
  }
  if (const py::handle averages = FK_FIELD(call, averages); !averages.is_none()) {
    in.ensemble = {address_of<float>(averages),
                   address_of<int64_t>(FK_FIELD(call, counts)),
                   address_of<const int64_t>(FK_FIELD(call, index)),
                   shape_of(averages).at[0],
                   number_of(FK_FIELD(call, momentum)),
                   flag(FK_FIELD(call, of_logits))};
  }
  return in;
}

// All but the sums that it reads and the `saved` that it writes.
inline Finish finish_of(Kind kind, py::handle call, py::handle losses) {
  const TermFields out(kind, losses);
  const Reduction reduction = reduction_of(call);
  Finish finish{};
  finish.supervised_weight = scalar_of(FK_FIELD(call, supervised_weight));
  finish.unsupervised_weight = scalar_of(FK_FIELD(call, unsupervised_weight));
  finish.marginal_weight = scalar_of(FK_FIELD(call, marginal_weight));
  finish.log_floor = number_of(FK_FIELD(call, log_floor));
  finish.average = reduction == Reduction::mean;
  finish.per_head = reduction == Reduction::none;
  finish.total = address_of<float>(out.total);
  // Losses of single rows are written by the pass over the rows.
  finish.supervised = reduction == Reduction::none ? nullptr : address_of<float>(out.supervised);
  finish.unsupervised = address_of<float>(out.unsupervised);
  return finish;
}

inline int64_t saved_floats(int64_t joint_heads, int64_t classes) {
  return sizeof(Saved) / sizeof(float) + joint_heads * classes * classes;
}

inline Saved* saved_of(py::handle saved) {
  if (!PyByteArray_Check(saved.ptr())) return address_of<Saved>(saved);
  return reinterpret_cast<Saved*>(PyByteArray_AS_STRING(saved.ptr()));
}

inline Gradients gradients_of(const Inputs& in, py::handle tuple) {
  const auto view = [&](int n) {
    return in.contiguous(address_of<void>(Items(tuple)[n]), in.anchor.type);
  };
  return {view(0), view(1), view(2)};
}

inline Backward backward_of(const Inputs& in, Reduction reduction, const BackwardFields& call) {
  const bool are_scalars = reduction != Reduction::none;
  // Strides go a row and then a head, or a head alone. Those of planes go an image and then a row.
  const auto grad_output = [&](py::handle given, bool per_row) -> GradOutput {
    if (given.is_none() || are_scalars) return {address_of<const float>(given)};
    const Numbers strides = strides_of(given);
    if (in.planes) return {address_of<const float>(given), strides.at[1], strides.at[0]};
    return {address_of<const float>(given), per_row ? strides.at[0] : 0,
            strides.at[per_row ? 1 : 0]};
  };
  const TermFields terms(in.kind, call.grad_outputs);
  const Items grad_probs(call.grad_probs);
  return {{saved_of(call.saved), address_of<const float>(terms.total),
           grad_output(terms.supervised, true), grad_output(terms.unsupervised, false),
           float(integer(call.scale))},
          gradients_of(in, call.gradients),
          address_of<const float>(call.intermediate),
          {address_of<const float>(grad_probs[0]), address_of<const float>(grad_probs[1])},
          flag(call.precomputed),
          address_of<float>(call.rows)};
}

}  // namespace fk::bindings
