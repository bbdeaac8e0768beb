// The bindings behind fuzzykernels/losses/fused/at_once.py.
//
// Unlike the others, these get arguments that nobody has checked. They serve what is plainly right
// and return None for all else, which Python then checks, explains or serves another way.
#pragma once

#include "bindings.h"
#include "cpu/launch.h"
#include "plain.h"

namespace fk::bindings {

template <int (*threads)(py::handle)>
class AtOnce {
  using Object = py::handle;
  using Cpu = Module<cpu::Backend, threads>;

  static constexpr int64_t kMostClasses = 65536, kMostJointEntries = 1 << 24;

  static bool is_number(Object weight) {
    return PyFloat_CheckExact(weight.ptr()) || PyLong_CheckExact(weight.ptr());
  }

  static Scalar constant(Object weight) { return {nullptr, weight.cast<double>()}; }

  static std::optional<Plain> logits_of(Object tensor, int most_axes) {
    const auto plain = Plain::of(tensor, torch->float32);
    if (!plain || plain->shape.count < 2 || plain->shape.count > most_axes) return {};
    return plain->classes() >= 2 && plain->classes() <= kMostClasses ? plain : std::nullopt;
  }

  // The losses, and `saved` as bytes, which cost less than a tensor that is seldom read.
  struct Results {
    py::tuple losses;
    py::object saved;
    Finish finish;

    Results(const Sums& sums, int terms, Scalar supervised, Scalar unsupervised, bool average)
        : losses(terms),
          saved(owned(PyByteArray_FromStringAndSize(nullptr, 4 * sums.saved_floats()))) {
      float* values[3] = {};
      for (int n = 0; n < terms; ++n) {
        const py::object loss = Plain::empty_like(names->scalar);
        values[n] = address_of<float>(loss);
        losses[n] = loss;
      }
      finish = {sums.tallies, sums.parts.tallies,
                sums.joints,  sums.parts.joints,
                sums.heads,   sums.classes,
                supervised,   unsupervised,
                {nullptr, 1}, 0,
                average,      false,
                values[0],    values[1],
                values[2],    reinterpret_cast<Saved*>(PyByteArray_AS_STRING(saved.ptr()))};
    }
  };

 public:
  // `takes` has a bit for each of anchor, positive, negative and labels, set if the loss reads it.
  // With three `terms` the result has the total and its parts.
  static py::object pair(int takes, Object inputs, Object weights, bool average, int terms) {
    const Items in(inputs), weight(weights);
    std::optional<Plain> views[3] = {logits_of(in[0], 3)}, labels, mask;
    if (!views[0]) return py::none();
    const Plain& anchor = *views[0];
    const int64_t batch = anchor.batch(), heads = anchor.heads(), k = anchor.classes();
    const bool two_views = takes & 2;
    if (two_views && (k > cpu::kWidestJoint || heads * k * k > kMostJointEntries))
      return py::none();
    for (int n = 1; n < 3; ++n) {
      if (!(takes >> n & 1)) continue;
      views[n] = Plain::of(in[n], torch->float32);
      if (!views[n] || !views[n]->has_shape_of(anchor)) return py::none();
    }
    if (takes & 8 && !(labels = Plain::per_row(in[3], names->int64, batch))) return py::none();
    if (!in[4].is_none() && !(mask = Plain::per_row(in[4], names->boolean, batch)))
      return py::none();
    if (!is_number(weight[0]) || !is_number(weight[1]) || !is_number(weight[2])) return py::none();

    View read[3], written[3];
    py::tuple gradients(3);
    for (int n = 0; n < 3; ++n) {
      if (views[n]) read[n] = views[n]->view();
      gradients[n] =
          views[n] && views[n]->requires_grad() ? views[n]->room(written[n]) : py::none();
    }
    if (!written[0].data && !written[1].data && !written[2].data) return py::none();
    const Pair pair{batch,
                    heads,
                    k,
                    read[0],
                    read[1],
                    read[2],
                    labels ? static_cast<const int64_t*>(labels->data) : nullptr,
                    mask ? static_cast<const bool*>(mask->data) : nullptr,
                    true,
                    two_views};
    const OwnSums<cpu::Backend> sums(in[0], batch, heads, k, two_views);
    Results results(sums, terms, constant(weight[0]), constant(weight[1]), average);
    results.finish.marginal_weight = constant(weight[2]);
    results.finish.log_floor = constant(weight[3]).value;
    Cpu::run(in[0], [&](int team) {
      cpu::pair_at_once(team, pair, {sums.tallies, sums.joints, nullptr, nullptr}, results.finish,
                        {nullptr, written[0], written[1], written[2]});
    });
    return py::make_tuple(results.losses, gradients, results.saved);
  }

  // Against `targets`, or else against a `memory`, whose momentum Python has checked.
  // The last result is the targets, or the differences from the memory's.
  static py::object temporal(Object scores, Object classes, Object targets, Object memory,
                             Object weight, bool update) {
    const auto logits = logits_of(scores, 2);
    if (!logits || !logits->requires_grad() || !is_number(weight)) return py::none();
    const int64_t batch = logits->batch(), k = logits->classes();
    const auto labels = Plain::per_row(classes, names->int64, batch);
    if (!labels) return py::none();
    Temporal in{batch, k, logits->view(), static_cast<const int64_t*>(labels->data), {}, false};
    Memory stored;
    View differences, gradient;
    py::object compared = py::reinterpret_borrow<py::object>(targets);
    if (memory.is_none()) {
      const auto given = Plain::of(targets, torch->float32);
      if (!given || !given->has_shape_of(*logits) || given->requires_grad()) return py::none();
      in.targets = given->view();
    } else {
      const Items state(memory);
      const auto averages = Plain::of(state[0], torch->float32);
      if (!averages || averages->shape.count != 2 || averages->classes() != k) return py::none();
      const auto counts = Plain::per_row(state[1], names->int64, averages->batch());
      const auto samples = Plain::per_row(state[2], names->int64, batch);
      if (!averages->is_contiguous() || !counts || !samples) return py::none();
      stored = {static_cast<float*>(averages->data),
                static_cast<int64_t*>(counts->data),
                static_cast<const int64_t*>(samples->data),
                averages->batch(),
                constant(state[3]).value,
                flag(state[4])};
      compared = logits->room(differences);
    }
    const py::object by_logits = logits->room(gradient);
    const OwnSums<cpu::Backend> sums(scores, batch, 1, k, false);
    const Results results(sums, 3, {nullptr, 1}, constant(weight), true);
    const TemporalSums out{sums.tallies, static_cast<float*>(differences.data), update};
    Cpu::run(scores, [&](int team) {
      cpu::temporal_at_once(team, in, stored, out, results.finish, gradient);
    });
    return py::make_tuple(results.losses, py::make_tuple(by_logits), results.saved, compared);
  }

  // Maps (ensemble, values) to (ensemble, target), or with `backward` their gradients back.
  static py::object ema(Object first, Object second, Object momentum, Object step, bool backward) {
    const auto x = Plain::of(first, torch->float32), y = Plain::of(second, torch->float32);
    if (!x || !y || x->shape.count != 2 || !y->has_shape_of(*x)) return py::none();
    if (!PyFloat_CheckExact(momentum.ptr()) || !PyLong_CheckExact(step.ptr())) return py::none();
    int overflow;
    const int64_t count = PyLong_AsLongLongAndOverflow(step.ptr(), &overflow);
    const double kept = PyFloat_AS_DOUBLE(momentum.ptr());
    if (count < 1 || !(kept >= 0 && kept < 1)) return py::none();
    Ema in{x->batch(), x->classes(), x->view(), y->view(), {}, {}, kept, nullptr, count, backward};
    const py::tuple results = py::make_tuple(x->room(in.first_out), x->room(in.second_out));
    Cpu::run(first, [&](int team) { cpu::Backend::ema(team, in); });
    return results;
  }

  static void define(py::module_& module) {
    names = new PlainNames;
    module.def("pair_at_once", pair);
    module.def("temporal_at_once", temporal);
    module.def("ema_at_once", ema);
  }
};

}  // namespace fk::bindings
