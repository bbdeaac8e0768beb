// Makes a compiled module into the Kernels of fuzzykernels/backends/interface.py, but for the
// `forward` of fast_path.h. Python has checked the arguments; these bindings are private.
//
// A Host has the module's `Backend`, and says on which device a tensor lies (`device_of`) and where
// a kernel for that device runs (`place`): on how many threads, or on which stream.
#pragma once

#include "structs.h"

namespace fk::bindings {

// Every Python object is read before the work starts, since it runs without the GIL.
template <class Host, class Work>
void run(int device, Work work) {
  const auto place = Host::place(device);
  const py::gil_scoped_release released;
  work(place);
}

template <class Host, class Work>
void run(py::handle like, Work work) {
  run<Host>(Host::device_of(like).value(), work);
}

template <class Host>
struct Module {
  using Backend = typename Host::Backend;
  using Object = py::handle;

  static py::object reserve(Object like, int64_t bytes) {
    return bytes ? allocate(like, torch->float64, (bytes + 7) / 8) : py::none();
  }

  static py::tuple sums(Object kind, Object inputs, Object options, Object rows,
                        Object intermediate) {
    const InputFields given(inputs);
    const Inputs in = inputs_of(kind_of(kind), given, OptionFields(options));
    const int64_t k = in.classes;
    const bool with_joint = has_joint(in.kind) && intermediate.is_none();
    const Parts parts = Backend::parts(in, with_joint);
    const py::object tallies = allocate(given.anchor, torch->float64, parts.tallies, 4);
    const py::object joints =
        with_joint ? allocate(tallies, torch->float32, parts.joints, in.joint_heads(), k, k)
                   : py::none();
    const Sums out{address_of<Tally>(tallies), address_of<float>(joints), address_of<float>(rows),
                   address_of<float>(intermediate)};
    run<Host>(tallies, [&](auto place) { Backend::sums(place, in, out); });
    return py::make_tuple(tallies, joints);
  }

  static py::object finish(Object kind, Object tallies, Object joints, Object options, Object out) {
    const Numbers shape = joints.is_none() ? Numbers() : shape_of(joints);
    Finish in = finish_of(kind_of(kind), OptionFields(options), out);
    in.tallies = address_of<Tally>(tallies), in.joints = address_of<float>(joints);
    in.parts = {shape_of(tallies).at[0], shape.at[0]};
    in.heads = shape.at[1], in.classes = shape.at[2];
    const py::object saved = allocate(tallies, torch->float32, saved_floats(in.heads, in.classes));
    const py::object workspace = reserve(tallies, Backend::finish_workspace(in.heads, in.classes));
    in.saved = saved_of(saved), in.workspace = address_of<void>(workspace);
    run<Host>(tallies, [&](auto place) { Backend::finish(place, in); });
    return saved;
  }

  static void backward(Object kind, Object inputs, Object constants, Object call) {
    const InputFields given(inputs);
    const OptionFields options(constants);
    const Inputs in = inputs_of(kind_of(kind), given, options);
    const Backward backward = backward_of(in, options, BackwardFields(call));
    run<Host>(given.anchor, [&](auto place) { Backend::backward(place, in, backward); });
  }

  static void ensemble_update(Object inputs, Object options) {
    const InputFields given(inputs);
    const Inputs in = inputs_of(Kind::ensemble, given, OptionFields(options));
    const py::object workspace = reserve(given.anchor, Backend::update_workspace(in));
    void* address = address_of<void>(workspace);
    run<Host>(given.anchor, [&](auto place) { Backend::ensemble_update(place, in, address); });
  }

  static void window_sums(Object inputs, Object constants, Object out) {
    const InputFields given(inputs);
    const OptionFields options(constants);
    const Inputs in = inputs_of(Kind::window, given, options);
    const Numbers shape = shape_of(out);
    Windows windows{shape.at[2], shape.at[3], int(integer(options.radius)), address_of<float>(out),
                    nullptr};
    const py::object workspace = reserve(out, Backend::window_workspace(in, windows.radius));
    windows.workspace = address_of<void>(workspace);
    run<Host>(out, [&](auto place) { Backend::window_sums(place, in, windows); });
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
    run<Host>(like, [&](auto place) { Backend::ema(place, in); });
  }

  static void define(py::module_& module) {
    torch = new Torch;
    module.attr("widest_joint") = Backend::widest_joint;
    module.def("sums", sums);
    module.def("finish", finish);
    module.def("backward", backward);
    module.def("ensemble_update", ensemble_update);
    module.def("window_sums", window_sums);
    module.def("ema", ema);
  }
};

}  // namespace fk::bindings
