// The named tuples of fuzzykernels/backends as the structs of common/arguments.h.
#pragma once

#include <optional>

#include "tensors.h"

namespace fk::bindings {

inline bool flag(py::handle value) { return value.ptr() == Py_True; }

// The fields of a named tuple, each taken in its turn.
class Fields {
 public:
  explicit Fields(py::handle tuple) : items_(tuple) {}

 protected:
  py::handle next() { return items_[taken_++]; }

 private:
  Items items_;
  int taken_ = 0;
};

struct InputFields : Fields {
  using Fields::Fields;
  const py::handle anchor = next(), positive = next(), negative = next(), targets = next(),
                   labels = next(), mask = next(), sample_weight = next(), class_weight = next(),
                   index = next(), averages = next(), counts = next();
};

struct OptionFields : Fields {
  using Fields::Fields;
  const py::handle supervised_weight = next(), unsupervised_weight = next(),
                   marginal_weight = next(), log_floor = next(), reduction = next(),
                   from_logits = next(), momentum = next(), of_logits = next(), update = next(),
                   temperature = next(), threshold = next(), planes = next(), radius = next(),
                   per_shift = next(), class_dim = next(), ignore_index = next();
};

struct BackwardFields : Fields {
  using Fields::Fields;
  const py::handle saved = next(), intermediate = next(), grad_outputs = next(), gradients = next(),
                   precomputed = next(), scale = next(), grad_probs = next();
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

inline Kind kind_of(py::handle number) {
  const int64_t kind = integer(number);
  if (kind < 0 || kind > int64_t(Kind::window) || Kind(kind) == Kind::joint) {
    throw std::invalid_argument("no kernel computes a loss of kind " + std::to_string(kind));
  }
  return Kind(kind);
}

inline std::optional<Reduction> reduction_of(py::handle name) {
  if (!PyUnicode_CheckExact(name.ptr())) return {};
  const auto is = [&](const char* text) {
    return PyUnicode_CompareWithASCIIString(name.ptr(), text) == 0;
  };
  if (is("mean")) return Reduction::mean;
  if (is("sum")) return Reduction::sum;
  return is("none") ? std::optional(Reduction::none) : std::nullopt;
}

inline bool is_number(py::handle value) {
  return PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr());
}

inline double number_of(py::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
  return number;
}

inline Scalar scalar_of(py::handle weight) {
  if (is_number(weight)) return {nullptr, number_of(weight)};
  return {address_of<const float>(weight), 0};
}

inline void set_extents(Inputs& in, const Numbers& shape) {
  in.batch = shape.at[in.planes ? 2 : 0];
  in.heads = shape.count == 3 ? shape.at[in.planes ? 0 : 1] : 1;
  in.classes = shape.at[in.planes ? 1 : shape.count - 1];
}

inline void set_teacher(Inputs& in, const OptionFields& options) {
  in.inverse_temperature = float(1 / number_of(options.temperature));
  in.threshold = float(number_of(options.threshold));
}

inline Inputs inputs_of(Kind kind, const InputFields& given, const OptionFields& options) {
  Inputs in{};
  in.kind = kind, in.from_logits = flag(options.from_logits), in.planes = flag(options.planes);
  set_extents(in, shape_of(given.anchor));
  set_teacher(in, options);
  const auto view = [&](py::handle tensor) { return view_of(tensor, in.planes); };
  in.anchor = view(given.anchor), in.positive = view(given.positive);
  in.negative = view(given.negative), in.targets = view(given.targets);
  in.labels = address_of<const int64_t>(given.labels);
  in.mask = address_of<const bool>(given.mask);
  in.sample_weight = address_of<const float>(given.sample_weight);
  in.class_weight = address_of<const float>(given.class_weight);
  if (!given.averages.is_none()) {
    in.ensemble = {address_of<float>(given.averages),
                   address_of<int64_t>(given.counts),
                   address_of<const int64_t>(given.index),
                   shape_of(given.counts).at[0],
                   number_of(options.momentum),
                   flag(options.of_logits)};
  }
  return in;
}

// All but the sums that it reads and the `saved` that it writes.
inline Finish finish_of(Kind kind, const OptionFields& options, py::handle losses) {
  const TermFields out(kind, losses);
  const Reduction reduction = reduction_of(options.reduction).value();
  const auto weight = [&](py::handle given) {
    return has_total(kind) ? scalar_of(given) : Scalar{nullptr, 1};
  };
  Finish finish{};
  finish.supervised_weight = weight(options.supervised_weight);
  finish.unsupervised_weight = weight(options.unsupervised_weight);
  finish.marginal_weight = scalar_of(options.marginal_weight);
  finish.log_floor = number_of(options.log_floor);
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

inline Backward backward_of(const Inputs& in, const OptionFields& options,
                            const BackwardFields& call) {
  const bool are_scalars = reduction_of(options.reduction) != Reduction::none;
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
          flag(call.precomputed)};
}

}  // namespace fk::bindings
