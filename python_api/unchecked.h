// Reads arguments that nobody has checked, and gives nothing unless they are plainly right.
#pragma once

#include <algorithm>

#include "structs.h"

namespace fk::bindings {

// A tensor that is no subclass, is not empty, and whose memory simply holds its values.
struct Dense {
  py::handle dtype;  // torch's types are never freed
  Numbers shape, strides;
  void* data;
  bool requires_grad;

  bool describes(py::handle tensor) const {
    return is_ordinary(tensor) && data_of(tensor) == data && shape_of(tensor) == shape &&
           strides_of(tensor) == strides && py::getattr(tensor, torch->dtype).is(dtype);
  }

  bool is_floating() const {
    return dtype.is(torch->float32) || dtype.is(torch->bfloat16) || dtype.is(torch->float16);
  }

  bool is_contiguous() const {
    int64_t stride = 1;
    for (int64_t axis = shape.count - 1; axis >= 0; --axis) {
      if (strides.at[axis] != stride && shape.at[axis] != 1) return false;
      stride *= shape.at[axis];
    }
    return true;
  }

  View view(bool planes = false) const { return view_of(data, dtype, strides, planes); }

  // On the host, a large one comes from fuzzykernels/backends/pool.py.
  py::object contiguous_like(py::handle tensor, py::handle type, bool on_host) const {
    constexpr int64_t kSmallestPooled = 1 << 20;
    if (on_host && shape.product() * 4 >= kSmallestPooled) return pooled(tensor, type);
    if (type.is(dtype) && is_contiguous()) return empty_like(tensor);
    return new_empty(tensor, type, py::getattr(tensor, torch->shape));
  }
};

// What a backward pass reads: the first fields of Inputs, and then `intermediate`.
enum : int {
  kAnchor,
  kPositive,
  kNegative,
  kTargets,
  kLabels,
  kMask,
  kSampleWeight,
  kClassWeight,
  kIntermediate,
  kSavedTensors
};

// Room for the gradients of those views that require one.
inline py::tuple empty_gradients(const std::optional<Dense>* views, const Items& tensors,
                                 bool on_host) {
  const auto room = [&](int n) {
    const auto& view = views[n];
    return view && view->requires_grad ? view->contiguous_like(tensors[n], view->dtype, on_host)
                                       : py::none();
  };
  return py::make_tuple(room(kAnchor), room(kPositive), room(kNegative));
}

// The tensors of one call, which must lie on one device of the host's kind.
template <class Host>
class DenseReader {
 public:
  explicit DenseReader(int most_axes = 3) : most_axes_(most_axes) {}

  std::optional<Dense> read(py::handle tensor) {
    if (!is_ordinary(tensor)) return {};
    const std::optional<int> device = Host::device_of(tensor);
    if (!device || *device != device_.value_or(*device)) return {};
    device_ = device;
    if (flag(call(tensor, torch->is_neg))) return {};
    try {
      const Dense dense{py::getattr(tensor, torch->dtype), shape_of(tensor), strides_of(tensor),
                        data_of(tensor), flag(py::getattr(tensor, torch->requires_grad))};
      const int64_t *sizes = dense.shape.at, axes = dense.shape.count;
      if (!dense.data || axes > most_axes_ || std::count(sizes, sizes + axes, 0)) return {};
      return dense;
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return {};  // A nested tensor has no shape, and a sparse one or a wrapper no memory.
    }
  }

  // One contiguous value for each of `rows`, in each of so many `images` if there are any.
  std::optional<Dense> per_row(py::handle tensor, py::handle dtype, int64_t rows,
                               int64_t images = 0) {
    const auto dense = read(tensor);
    const bool fits = dense && dense->dtype.is(dtype) && dense->shape.count == (images ? 2 : 1) &&
                      dense->shape.at[images ? 1 : 0] == rows &&
                      (!images || dense->shape.at[0] == images) && dense->is_contiguous();
    return fits ? dense : std::nullopt;
  }

  bool is_weight(py::handle value) {
    if (is_number(value)) return true;
    const auto dense = read(value);
    return dense && dense->dtype.is(torch->float32) && dense->shape.count == 0;
  }

  int device() const { return *device_; }

 private:
  int most_axes_;
  std::optional<int> device_;
};

// The arguments of one loss, if they are what its checks would let through unchanged.
template <class Host>
class Unchecked {
 public:
  Unchecked(Kind kind, const InputFields& given, const OptionFields& options, bool saves) {
    inputs.kind = kind;
    inputs.from_logits = flag(options.from_logits);
    inputs.planes = flag(options.planes);
    is_valid = is_arranged(options) && has_signature(given) && read_views(given) &&
               read_rows(given) && read_options(options) &&
               (!has_teacher(kind) || read_teacher(options)) &&
               (!has_targets() || read_targets(given)) &&
               (kind != Kind::ensemble || read_ensemble(given, options)) &&
               (!saves || are_saveable(given));
  }

  int device() const { return reader_.device(); }

  bool is_valid;
  Inputs inputs{};
  Reduction reduction = Reduction::mean;
  std::optional<Dense> tensors[kSavedTensors];

 private:
  // Well below the limit that Python's checks explain.
  static constexpr int64_t kMostJointEntries = 1 << 24;

  template <class T>
  static T* data_in(const std::optional<Dense>& dense) {
    return dense ? static_cast<T*>(dense->data) : nullptr;
  }

  bool has_targets() const {
    return inputs.kind == Kind::temporal || inputs.kind == Kind::soft_cross_entropy;
  }

  // Whether nothing is left that the dispatcher alone knows how to do.
  bool is_arranged(const OptionFields& options) const {
    const auto is_between = [](py::handle value, int64_t lowest, int64_t highest) {
      int overflow = 0;
      if (!PyLong_CheckExact(value.ptr())) return false;
      const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
      return !overflow && lowest <= number && number <= highest;
    };
    return inputs.kind != Kind::window && is_between(options.class_dim, -1, -1) &&
           is_between(options.radius, 0, 0) && is_between(options.ignore_index, INT64_MIN, -1);
  }

  bool has_signature(const InputFields& given) const {
    const Kind kind = inputs.kind;
    const auto only_if = [](bool is_taken, py::handle field) {
      return is_taken || field.is_none();
    };
    const bool is_ensemble = kind == Kind::ensemble, is_soft = kind == Kind::soft_cross_entropy;
    return only_if(has_joint(kind) || has_teacher(kind), given.positive) &&
           only_if(has_negative(kind), given.negative) && only_if(has_targets(), given.targets) &&
           only_if(has_labels(kind), given.labels) && only_if(is_soft, given.sample_weight) &&
           only_if(is_soft, given.class_weight) && only_if(is_ensemble, given.index) &&
           only_if(is_ensemble, given.averages) && only_if(is_ensemble, given.counts);
  }

  // Autograd refuses to keep a tensor that was made under inference mode.
  bool are_saveable(const InputFields& given) const {
    const py::handle fields[] = {given.anchor,        given.positive,    given.negative,
                                 given.targets,       given.labels,      given.mask,
                                 given.sample_weight, given.class_weight};
    for (int n = 0; n < kIntermediate; ++n) {
      const auto& dense = tensors[n];
      if (dense && !dense->requires_grad && flag(call(fields[n], torch->is_inference)))
        return false;
    }
    return true;
  }

  bool read_views(const InputFields& given) {
    const auto& anchor = tensors[kAnchor] = reader_.read(given.anchor);
    if (!anchor || !anchor->is_floating()) return false;
    const Numbers& shape = anchor->shape;
    if (shape.count < 2 || (inputs.planes && shape.count != 3)) return false;
    if (shape.count == 3 && is_temporal(inputs.kind) && !inputs.planes) return false;
    set_extents(inputs, shape);
    const int64_t k = inputs.classes;
    inputs.anchor = anchor->view(inputs.planes);
    if (k < 2 || k > Host::Backend::most_classes) return false;
    const auto read_alike = [&](py::handle tensor, std::optional<Dense>& dense, View& view) {
      dense = reader_.read(tensor);
      if (dense) view = dense->view(inputs.planes);
      return dense && dense->dtype.is(anchor->dtype) && dense->shape == shape;
    };
    if (has_joint(inputs.kind)) {
      if (k > Host::Backend::widest_joint || inputs.heads > kMostJointEntries / (k * k))
        return false;
    }
    if (has_joint(inputs.kind) || has_teacher(inputs.kind)) {
      if (!read_alike(given.positive, tensors[kPositive], inputs.positive)) return false;
    }
    return !has_negative(inputs.kind) ||
           read_alike(given.negative, tensors[kNegative], inputs.negative);
  }

  bool read_rows(const InputFields& given) {
    const int64_t rows = inputs.batch, images = inputs.planes ? inputs.heads : 0;
    const auto read = [&](py::handle tensor, int field, py::handle dtype, auto*& data) {
      if (tensor.is_none()) return true;
      tensors[field] = field == kClassWeight ? reader_.per_row(tensor, dtype, inputs.classes)
                                             : reader_.per_row(tensor, dtype, rows, images);
      data = data_in<std::remove_reference_t<decltype(*data)>>(tensors[field]);
      return data && !tensors[field]->requires_grad;
    };
    return read(given.labels, kLabels, torch->int64, inputs.labels) &&
           (inputs.labels || !has_labels(inputs.kind)) &&
           read(given.mask, kMask, torch->boolean, inputs.mask) &&
           read(given.sample_weight, kSampleWeight, torch->float32, inputs.sample_weight) &&
           read(given.class_weight, kClassWeight, torch->float32, inputs.class_weight);
  }

  bool read_options(const OptionFields& options) {
    const auto given = reduction_of(options.reduction);
    if (!given || (has_total(inputs.kind) && given != Reduction::mean)) return false;
    reduction = *given;
    const bool takes_probabilities = (has_joint(inputs.kind) || has_negative(inputs.kind)) &&
                                     options.from_logits.ptr() == Py_False;
    return (inputs.from_logits || takes_probabilities) && is_number(options.log_floor) &&
           reader_.is_weight(options.supervised_weight) &&
           reader_.is_weight(options.unsupervised_weight) &&
           reader_.is_weight(options.marginal_weight);
  }

  bool read_teacher(const OptionFields& options) {
    if (!is_number(options.temperature) || !is_number(options.threshold)) return false;
    const double temperature = number_of(options.temperature);
    const double threshold = number_of(options.threshold);
    if (!(temperature >= 1e-30 && temperature <= 1e30 && threshold >= 0 && threshold <= 1)) {
      return false;
    }
    set_teacher(inputs, options);
    return true;
  }

  bool read_targets(const InputFields& given) {
    const auto &anchor = tensors[kAnchor],
               &targets = tensors[kTargets] = reader_.read(given.targets);
    if (!targets || targets->requires_grad) return false;
    const Numbers& shape = targets->shape;
    const bool serves_all_heads = !inputs.planes && shape.count == 2 &&
                                  shape.at[0] == inputs.batch && shape.at[1] == inputs.classes;
    if (!serves_all_heads && !(shape == anchor->shape)) return false;
    inputs.targets = targets->view(inputs.planes);
    return targets->dtype.is(torch->float32) || targets->dtype.is(anchor->dtype);
  }

  bool read_ensemble(const InputFields& given, const OptionFields& options) {
    const auto averages = reader_.read(given.averages);
    if (!averages || !averages->dtype.is(torch->float32) || averages->shape.count != 2 ||
        averages->shape.at[1] != inputs.classes || !averages->is_contiguous() ||
        !is_number(options.momentum)) {
      return false;
    }
    const int64_t samples = averages->shape.at[0];
    const Ensemble& state = inputs.ensemble = {
        static_cast<float*>(averages->data),
        data_in<int64_t>(reader_.per_row(given.counts, torch->int64, samples)),
        data_in<int64_t>(reader_.per_row(given.index, torch->int64, inputs.batch)),
        samples,
        number_of(options.momentum),
        flag(options.of_logits)};
    return state.counts && state.index && state.momentum >= 0 && state.momentum < 1;
  }

  DenseReader<Host> reader_;
};

}  // namespace fk::bindings
