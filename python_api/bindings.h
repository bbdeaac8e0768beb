// Makes a compiled module into the Kernels of fuzzykernels/backends/interface.py.
//
// Python has checked the arguments; these bindings are private.
#pragma once

#include <memory>

#include "structs.h"

namespace fk::bindings {

// Partial sums that do not outlive the call. A GPU's come from torch's allocator, which knows
// about streams and graph capture; the host's are quicker from new.
template <class Backend>
class OwnSums : public Sums {
 public:
  OwnSums(py::handle like, int64_t batch, int64_t heads, int64_t classes, bool with_joint)
      : Sums{nullptr, nullptr, Backend::parts(batch, heads, classes, with_joint), heads, classes} {
    const int64_t doubles = 4 * parts.tallies + (parts.joints * heads * classes * classes + 1) / 2;
    if constexpr (Backend::on_host) {
      host_.reset(new double[doubles]);
      tallies = reinterpret_cast<Tally*>(host_.get());
    } else {
      tensor_ = allocate(like, torch->float64, doubles);
      tallies = address_of<Tally>(tensor_);
    }
    if (with_joint) joints = reinterpret_cast<float*>(tallies + parts.tallies);
  }

 private:
  std::unique_ptr<double[]> host_;
  py::object tensor_;
};

// `where(tensor)` says where a kernel on that tensor runs: on how many threads, or on which stream.
template <class Backend, typename Backend::Where (*where)(py::handle)>
struct Module {
  using Object = py::handle;

  // Every Python object is read before the work starts, since it runs without the GIL.
  template <class Work>
  static void run(Object like, Work work) {
    const typename Backend::Where place = where(like);
    const py::gil_scoped_release released;
    work(place);
  }

  // Device memory that lasts as long as the result is kept.
  static py::object reserve(Object like, int64_t words, void*& address) {
    py::object tensor = words ? allocate(like, torch->float64, words) : py::none();
    address = address_of<void>(tensor);
    return tensor;
  }

  static py::object prepare_update(Object logits, const Temporal& in, Memory& memory) {
    if constexpr (Backend::on_host) {
      return py::none();
    } else {
      const int64_t words = Backend::update_workspace(in.batch, in.classes, memory.size);
      return reserve(logits, words, memory.workspace);
    }
  }

  template <class Sum>
  static py::object sum_and_finish(Object like, const Sums& sums, Object weights, bool average,
                                   Object out, Sum sum) {
    py::object saved = allocate(like, torch->float32, sums.saved_floats());
    Finish finishing = finish_of(sums, weights, average, out, saved);
    py::object workspace;
    if constexpr (!Backend::on_host) {
      const int64_t words = sums.joints ? Backend::finish_workspace(sums.heads, sums.classes) : 0;
      workspace = reserve(like, words, finishing.workspace);
    }
    run(like, [&](auto place) {
      sum(place);
      Backend::finish(place, finishing);
    });
    return saved;
  }

  static py::object pair_losses(Object inputs, Object rows, Object weights, bool average,
                                Object out) {
    const Pair pair = pair_of(inputs);
    const Object like = Items(inputs)[0];
    const OwnSums<Backend> own(like, pair.batch, pair.heads, pair.classes, pair.two_views);
    const PairSums sums{own.tallies, own.joints, address_of<float>(rows), nullptr};
    return sum_and_finish(like, own, weights, average, out,
                          [&](auto place) { Backend::pair_sums(place, pair, sums); });
  }

  static py::tuple pair_sums(Object inputs, Object rows, Object probabilities) {
    const Pair pair = pair_of(inputs);
    const Object like = Items(inputs)[0];
    const int64_t heads = pair.heads, k = pair.classes;
    const bool with_joint = pair.two_views && probabilities.is_none();
    const Parts parts = Backend::parts(pair.batch, heads, k, with_joint);
    const py::object tallies = allocate(like, torch->float64, parts.tallies, 4);
    const py::object joints =
        with_joint ? allocate(like, torch->float32, parts.joints, heads, k, k) : py::none();
    const PairSums sums{address_of<Tally>(tallies), address_of<float>(joints),
                        address_of<float>(rows), address_of<float>(probabilities)};
    run(like, [&](auto place) { Backend::pair_sums(place, pair, sums); });
    return py::make_tuple(tallies, joints);
  }

  static py::object finish(Object tallies, Object joints, Object weights, bool average,
                           Object out) {
    const Numbers shape = joints.is_none() ? Numbers(py::tuple()) : shape_of(joints);
    const Sums sums{address_of<Tally>(tallies),
                    address_of<float>(joints),
                    {shape_of(tallies).at[0], shape.at[0]},
                    shape.at[1],
                    shape.at[2]};
    return sum_and_finish(tallies, sums, weights, average, out, [](auto) {});
  }

  static void pair_gradients(Object inputs, Object saved, Object upstream, int scale, Object pulls,
                             Object out) {
    const Pair pair = pair_of(inputs);
    const Upstream up = upstream_of(saved, upstream, scale);
    const Items views(out);
    const PairGradients gradients{address_of<const float>(pulls), view_of(views[0]),
                                  view_of(views[1]), view_of(views[2])};
    run(saved, [&](auto place) { Backend::pair_gradients(place, pair, up, gradients); });
  }

  // The pass over the rows, against the memory if there is one, else against `compared`.
  static auto temporal_pass(Object logits, Object labels, Object compared, Object memory,
                            bool update) {
    const bool remembered = !memory.is_none();
    const Temporal in = temporal_of(logits, labels, remembered ? Object(Py_None) : compared);
    Memory stored = memory_of(memory);
    const bool updates = update && remembered;
    const py::object workspace = updates ? prepare_update(logits, in, stored) : py::none();
    float* differences = remembered ? address_of<float>(compared) : nullptr;
    return [=, kept = workspace](typename Backend::Where place, Tally* tallies) {
      Backend::temporal_sums(place, in, stored, {tallies, differences, updates});
    };
  }

  static py::object temporal_losses(Object logits, Object labels, Object compared, Object memory,
                                    bool update, Object weights, Object out) {
    const auto pass = temporal_pass(logits, labels, compared, memory, update);
    const Numbers shape = shape_of(logits);
    const OwnSums<Backend> own(logits, shape.at[0], 1, shape.at[1], false);
    return sum_and_finish(logits, own, weights, true, out,
                          [&](auto place) { pass(place, own.tallies); });
  }

  static py::object temporal_sums(Object logits, Object labels, Object compared, Object memory) {
    const auto pass = temporal_pass(logits, labels, compared, memory, false);
    const Numbers shape = shape_of(logits);
    const Parts parts = Backend::parts(shape.at[0], 1, shape.at[1], false);
    py::object tallies = allocate(logits, torch->float64, parts.tallies, 4);
    Tally* address = address_of<Tally>(tallies);
    run(logits, [&](auto place) { pass(place, address); });
    return tallies;
  }

  static void ensemble_update(Object logits, Object memory) {
    const Temporal in = temporal_of(logits, Py_None, Py_None);
    Memory stored = memory_of(memory);
    const py::object workspace = prepare_update(logits, in, stored);
    run(logits, [&](auto place) { Backend::ensemble_update(place, in, stored); });
  }

  static void temporal_gradient(Object logits, Object labels, Object compared, bool are_differences,
                                Object saved, Object upstream, int scale, Object out) {
    const Temporal in = temporal_of(logits, labels, compared, are_differences);
    const Upstream up = upstream_of(saved, upstream, scale);
    const View gradient = view_of(out);
    run(logits, [&](auto place) { Backend::temporal_gradient(place, in, up, gradient); });
  }

  static void ema(Object first, Object second, double momentum, Object step, bool backward,
                  Object first_out, Object second_out) {
    const Object like = first.is_none() ? second : first;
    const Numbers shape = shape_of(like);
    const bool one_step = PyLong_Check(step.ptr());
    const Ema in{shape.at[0],
                 shape.at[1],
                 view_of(first),
                 view_of(second),
                 view_of(first_out),
                 view_of(second_out),
                 momentum,
                 one_step ? nullptr : address_of<const int64_t>(step),
                 one_step ? integer(step) : 0,
                 backward};
    run(like, [&](auto place) { Backend::ema(place, in); });
  }

  static void define(py::module_& module) {
    torch = new Torch;
    module.attr("widest_joint") = Backend::widest_joint;
    module.def("pair_losses", pair_losses);
    module.def("pair_sums", pair_sums);
    module.def("finish", finish);
    module.def("pair_gradients", pair_gradients);
    module.def("temporal_losses", temporal_losses);
    module.def("temporal_sums", temporal_sums);
    module.def("ensemble_update", ensemble_update);
    module.def("temporal_gradient", temporal_gradient);
    module.def("ema", ema);
  }
};

}  // namespace fk::bindings
