// A whole forward pass in one call, from arguments that nobody has checked.
//
// These bindings serve what is plainly right and return None for all else, which Python then
// checks, explains or serves another way.
#pragma once

#include <memory>

#include "bindings.h"
#include "unchecked.h"

namespace fk::bindings {

// `saved`, and the memory that a forward pass needs only while it runs.
//
// A GPU's comes from torch's allocator, which knows about streams and graph capture. The host's is
// quicker without a tensor.
template <class Backend>
class Workspace {
 public:
  Workspace(py::handle like, const Inputs& in, Forward& forward) {
    const int64_t joint_heads = has_joint(in.kind) ? in.heads : 0, k = in.classes;
    const Parts parts = Backend::parts(in, has_joint(in.kind));
    const int64_t saved_bytes = bytes_of<float>(saved_floats(joint_heads, k));
    const int64_t tally_bytes = bytes_of<Tally>(parts.tallies);
    const int64_t joint_bytes = bytes_of<float>(parts.joints * joint_heads * k * k);
    const int64_t bytes =
        tally_bytes + joint_bytes + Backend::forward_workspace(in, forward.update);
    char* scratch;
    if constexpr (Backend::on_host) {
      saved = owned(PyByteArray_FromStringAndSize(nullptr, saved_bytes));
      forward.finish.saved = saved_of(saved);
      host_.reset(scratch = new char[bytes]);
    } else {
      const bool is_shared = bytes <= kMostShared;
      saved = allocate(like, torch->float32, (saved_bytes + (is_shared ? bytes : 0)) / 4);
      forward.finish.saved = saved_of(saved);
      if (!is_shared) device_ = allocate(like, torch->float32, bytes / 4);
      scratch = is_shared ? reinterpret_cast<char*>(forward.finish.saved) + saved_bytes
                          : address_of<char>(device_);
    }
    Finish& finish = forward.finish;
    finish.tallies = forward.sums.tallies = reinterpret_cast<Tally*>(scratch);
    finish.joints = forward.sums.joints =
        joint_heads ? reinterpret_cast<float*>(scratch + tally_bytes) : nullptr;
    finish.workspace = scratch + tally_bytes + joint_bytes;
    finish.parts = parts, finish.heads = in.heads, finish.classes = k;
  }

  py::object saved;

 private:
  // `saved` lives as long as the loss does, so only a small workspace shares its allocation.
  static constexpr int64_t kMostShared = 1 << 18;

  template <class T>
  static int64_t bytes_of(int64_t count) {
    return (count * int64_t{sizeof(T)} + 15) / 16 * 16;
  }

  std::unique_ptr<char[]> host_;
  py::object device_;
};

template <class Host>
class FastPath {
  using Backend = typename Host::Backend;
  using Object = py::handle;

  // Separate tensors, since views of one could not be changed in place.
  static py::tuple empty_losses(const Unchecked<Host>& call) {
    const Inputs& in = call.inputs;
    const Dense& anchor = *call.views[0];
    if (call.reduction == Reduction::none) {
      py::list shape;
      if (!has_joint(in.kind)) shape.append(in.batch);
      if (anchor.shape.count == 3) shape.append(in.heads);
      return py::make_tuple(new_empty(anchor.tensor, torch->float32, shape));
    }
    const py::object first = Host::empty_scalar(anchor.tensor);
    if (!has_total(in.kind)) return py::make_tuple(first);
    return py::make_tuple(first, empty_like(first), empty_like(first));
  }

  static py::object empty_gradients(const Unchecked<Host>& call, Gradients& out) {
    View* const views[] = {&out.anchor, &out.positive, &out.negative};
    py::tuple gradients(3);
    for (int n = 0; n < 3; ++n) {
      const auto& given = call.views[n];
      const py::object gradient =
          given && given->requires_grad ? given->contiguous_like(given->dtype) : py::none();
      *views[n] = call.inputs.contiguous(address_of<void>(gradient), call.inputs.anchor.type);
      gradients[n] = gradient;
    }
    return out.any() ? py::object(gradients) : py::none();
  }

 public:
  static py::object forward(Object kind, Object inputs, Object constants, bool with_gradients) {
    const OptionFields options(constants);
    const Unchecked<Host> call(kind_of(kind), InputFields(inputs), options, with_gradients);
    if (!call.is_valid) return py::none();
    const Inputs& in = call.inputs;
    const Dense& anchor = *call.views[0];
    const py::tuple losses = empty_losses(call);
    const bool is_ensemble = in.kind == Kind::ensemble,
               is_reduced = call.reduction != Reduction::none;
    Forward forward{
        {}, finish_of(in.kind, options, losses), is_ensemble && flag(options.update), {}};
    const Workspace<Backend> workspace(anchor.tensor, in, forward);
    if (!is_reduced && !has_joint(in.kind)) forward.sums.rows = address_of<float>(losses[0]);
    const py::object intermediate = is_ensemble && with_gradients && anchor.requires_grad
                                        ? anchor.contiguous_like(torch->float32)
                                        : py::none();
    forward.sums.intermediate = address_of<float>(intermediate);
    const py::object gradients = with_gradients && is_reduced && Backend::precomputes(in)
                                     ? empty_gradients(call, forward.gradients)
                                     : py::none();
    bool is_served;
    run<Host>(call.device(), [&](auto place) { is_served = Backend::forward(place, in, forward); });
    if (!is_served) return py::none();
    return py::make_tuple(losses, workspace.saved, intermediate, gradients);
  }

  // Maps float32 (ensemble, values) to (ensemble, target), or with `backward` their gradients back.
  static py::object ema(Object first, Object second, Object momentum, Object step, bool backward) {
    DenseReader<Host> reader(false);
    const auto x = reader.read(first), y = reader.read(second);
    if (!x || !y || x->shape.count != 2 || !y->has_shape_of(*x)) return py::none();
    if (!x->dtype.is(torch->float32) || !y->dtype.is(torch->float32)) return py::none();
    if (!PyFloat_CheckExact(momentum.ptr()) || !PyLong_CheckExact(step.ptr())) return py::none();
    int overflow;
    const int64_t count = PyLong_AsLongLongAndOverflow(step.ptr(), &overflow);
    const double kept = number_of(momentum);
    if (count < 1 || !(kept >= 0 && kept < 1)) return py::none();
    const int64_t rows = x->shape.at[0], columns = x->shape.at[1];
    const py::object first_out = x->contiguous_like(x->dtype), second_out = empty_like(first_out);
    const auto out = [&](Object tensor) {
      return View{address_of<void>(tensor), Type::float32, columns, 0, 1};
    };
    const Ema in{rows, columns, x->view(), y->view(), out(first_out), out(second_out),
                 kept, nullptr, count,     backward};
    run<Host>(reader.device(), [&](auto place) { Backend::ema(place, in); });
    return py::make_tuple(first_out, second_out);
  }

  static void define(py::module_& module) {
    module.def("forward", forward);
    module.def("ema_fast_path", ema);
  }
};

}  // namespace fk::bindings
