// Makes a compiled module into the Kernels of fuzzykernels/backends/interface.py. Python has
// checked the arguments; these bindings are private.
//
// A Host has the module's `Backend`, and says where a kernel runs that takes a given tensor
// (`place`): on how many threads, or on which device and stream.
#pragma once

#include "workspace.h"

namespace fk::bindings {

// Every Python object is read before the work starts, since it runs without the GIL.
template <class Host, class Work>
void run(py::handle like, Work work) {
  const auto place = Host::place(like);
  const py::gil_scoped_release released;
  work(place);
}

template <class Host>
struct Module {
  using Backend = typename Host::Backend;
  using Object = py::handle;

  static py::object reserve(Object like, int64_t bytes) {
    return bytes ? allocate(like, torch->float64, (bytes + 7) / 8) : py::none();
  }

  // The host's. Rows enough for the pool are left to the steps.
  static py::object forward_top_classes(Object anchor, Inputs in) {
    if (2 * in.batch * in.heads >= kFewestPooled) return py::none();
    py::tuple rows = py::make_tuple(in.planes ? in.heads : in.batch);
    if (shape_of(anchor).count == 3)
      rows = py::make_tuple(rows[0], in.planes ? in.batch : in.heads);
    const py::object labels = new_empty(anchor, torch->int64, rows);
    const py::object confidence = empty_floats(anchor, in, rows);
    Forward pass{};
    in.labels = address_of<int64_t>(labels), pass.sums.rows = address_of<float>(confidence);
    bool is_served;
    run<Host>(anchor, [&](auto place) { is_served = Backend::forward(place, in, pass); });
    if (!is_served) return py::none();
    return py::make_tuple(py::make_tuple(labels, confidence), py::none(), py::none(), py::none());
  }

  static py::object forward(Object call, bool with_gradients) {
    constexpr int64_t kMostJointEntries = 1 << 24;
    const Inputs in = inputs_of(call);
    const int64_t k = in.classes, elements = in.batch * in.heads * k;
    const bool is_ensemble = in.kind == Kind::ensemble;
    if (!elements || (is_ensemble && k > Backend::widest_row)) return py::none();
    if (has_joint(in.kind) && (k > Backend::widest_joint || in.heads * k * k > kMostJointEntries)) {
      return py::none();
    }
    const Object anchor = FK_FIELD(call, anchor);
    if (in.kind == Kind::top_class) return forward_top_classes(anchor, in);
    const py::tuple losses = empty_losses(call, in, Backend::on_host);
    Forward pass{{}, finish_of(in.kind, call, losses), flag(FK_FIELD(call, update)), {}};
    const Workspace<Backend> workspace(anchor, in, pass);
    const bool is_reduced = !pass.finish.per_head;
    if (!is_reduced && !has_joint(in.kind)) pass.sums.rows = address_of<float>(losses[0]);
    const bool may_be_pooled = Backend::on_host && elements >= kFewestPooled;
    const auto needs_gradient = [&](Object view) {
      return with_gradients && !view.is_none() && flag(py::getattr(view, torch->requires_grad));
    };
    py::object intermediate = py::none(), gradients = py::none();
    if (is_ensemble && needs_gradient(anchor)) {
      intermediate = contiguous_like(anchor, torch->float32, may_be_pooled);
      pass.sums.intermediate = address_of<float>(intermediate);
    }
    if (with_gradients && is_reduced && Backend::precomputes(in)) {
      const py::object dtype = py::getattr(anchor, torch->dtype);
      const auto room = [&](Object view) {
        return needs_gradient(view) ? contiguous_like(view, dtype, may_be_pooled) : py::none();
      };
      gradients = py::make_tuple(room(anchor), room(FK_FIELD(call, positive)),
                                 room(FK_FIELD(call, negative)));
      pass.gradients = gradients_of(in, gradients);
      if (!pass.gradients.any()) gradients = py::none();
    }
    bool is_served;
    run<Host>(anchor, [&](auto place) { is_served = Backend::forward(place, in, pass); });
    if (!is_served) return py::none();
    return py::make_tuple(losses, workspace.saved, intermediate, gradients);
  }

  static py::tuple sums(Object call, Object rows, Object intermediate) {
    const Inputs in = inputs_of(call);
    const int64_t k = in.classes;
    const bool with_joint = has_joint(in.kind) && intermediate.is_none();
    const Parts parts = Backend::parts(in, with_joint);
    const py::object tallies = allocate(FK_FIELD(call, anchor), torch->float64, parts.tallies, 4);
    const py::object joints =
        with_joint ? allocate(tallies, torch->float32, parts.joints, in.joint_heads(), k, k)
                   : py::none();
    const Sums out{address_of<Tally>(tallies), address_of<float>(joints), address_of<float>(rows),
                   address_of<float>(intermediate)};
    run<Host>(tallies, [&](auto place) { Backend::sums(place, in, out); });
    return py::make_tuple(tallies, joints);
  }

  static py::object finish(Object call, Object tallies, Object joints, Object out) {
    const Numbers shape = joints.is_none() ? Numbers() : shape_of(joints);
    Finish in = finish_of(kind_of(call), call, out);
    in.tallies = address_of<Tally>(tallies), in.joints = address_of<float>(joints);
    in.parts = {shape_of(tallies).at[0], shape.at[0]};
    in.heads = shape.at[1], in.classes = shape.at[2];
    const py::object saved = allocate(tallies, torch->float32, saved_floats(in.heads, in.classes));
    const py::object workspace = reserve(tallies, Backend::finish_workspace(in.heads, in.classes));
    in.saved = saved_of(saved), in.workspace = address_of<void>(workspace);
    run<Host>(tallies, [&](auto place) { Backend::finish(place, in); });
    return saved;
  }

  static void backward(Object call, Object given) {
    const Inputs in = inputs_of(call);
    const Backward pass = backward_of(in, reduction_of(call), {Items(given)});
    run<Host>(FK_FIELD(call, anchor), [&](auto place) { Backend::backward(place, in, pass); });
  }

  static void top_classes(Object call, Object confidence) {
    const Inputs in = inputs_of(call);
    const TopClasses out{const_cast<int64_t*>(in.labels), address_of<float>(confidence)};
    run<Host>(confidence, [&](auto place) { Backend::top_classes(place, in, out); });
  }

  static void ensemble_update(Object call) {
    const Inputs in = inputs_of(call);
    const Object anchor = FK_FIELD(call, anchor);
    const py::object workspace = reserve(anchor, Backend::update_workspace(in));
    void* address = address_of<void>(workspace);
    run<Host>(anchor, [&](auto place) { Backend::ensemble_update(place, in, address); });
  }

  static void window_sums(Object call, Object out) {
    Inputs in = inputs_of(call);
    in.kind = Kind::window;
    const Numbers shape = shape_of(out);
    const int radius = int(integer(FK_FIELD(call, radius)));
    Windows windows{shape.at[2], shape.at[3], radius, address_of<float>(out), nullptr};
    const py::object workspace = reserve(out, Backend::window_workspace(in, windows.radius));
    windows.workspace = address_of<void>(workspace);
    run<Host>(out, [&](auto place) { Backend::window_sums(place, in, windows); });
  }

  static py::tuple ema(Object like, Object first, Object second, double momentum, Object step,
                       bool backward, Object types) {
    const Numbers shape = shape_of(first.is_none() ? second : first);
    const int64_t rows = shape.at[0], columns = shape.at[1];
    py::object results[2] = {py::none(), py::none()};
    View out[2];
    for (int n = 0; n < 2; ++n) {
      const Object dtype = Items(types)[n];
      if (dtype.is_none()) continue;
      results[n] =
          contiguous_like(like, dtype, Backend::on_host && rows * columns >= kFewestPooled);
      out[n] = {address_of<void>(results[n]), type_of(dtype), columns, 0, 1};
    }
    const bool one_step = PyLong_Check(step.ptr());
    const Ema in{rows,
                 columns,
                 view_of(first),
                 view_of(second),
                 out[0],
                 out[1],
                 momentum,
                 one_step ? nullptr : address_of<const int64_t>(step),
                 one_step ? integer(step) : 0,
                 backward};
    run<Host>(like, [&](auto place) { Backend::ema(place, in); });
    return py::make_tuple(results[0], results[1]);
  }

  static void define(py::module_& module) {
    torch = new Torch;
    py::list served;
    for (const auto [name, number] : py::reinterpret_borrow<py::dict>(kinds())) {
      if (Backend::serves(Kind(integer(number)))) served.append(name);
    }
    module.attr("kinds") = py::tuple(served);
    module.attr("widest_joint") = Backend::widest_joint;
    module.attr("widest_row") = Backend::widest_row;
    module.def("forward", forward);
    module.def("sums", sums);
    module.def("finish", finish);
    module.def("backward", backward);
    module.def("top_classes", top_classes);
    module.def("ensemble_update", ensemble_update);
    module.def("window_sums", window_sums);
    module.def("ema", ema);
  }
};

}  // namespace fk::bindings
