// A whole forward pass in one call, from arguments that nobody has checked.
//
// These bindings serve what is plainly right and return None for all else, which Python then
// checks, explains or serves another way.
#pragma once

#include <memory>

#include "prepared.h"

namespace fk::bindings {

// Naming the type takes a fifth of an allocation's time, so it is left out where it can be.
inline py::object empty_floats(py::handle anchor, const Inputs& in, py::handle shape) {
  if (in.anchor.type != Type::float32) return new_empty(anchor, torch->float32, shape);
  return owned(PyObject_CallMethodOneArg(anchor.ptr(), torch->new_empty.ptr(), shape.ptr()));
}

// `saved`, and the memory that a forward pass needs only while it runs.
//
// A GPU's comes from torch's allocator, which knows about streams and graph capture. The host's is
// quicker without a tensor.
template <class Backend>
class Workspace {
 public:
  Workspace(py::handle like, const Inputs& in, Forward& forward) {
    const int64_t joint_heads = has_joint(in.kind) ? in.joint_heads() : 0, k = in.classes;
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
      saved = empty_floats(like, in, py::int_((saved_bytes + (is_shared ? bytes : 0)) / 4));
      forward.finish.saved = saved_of(saved);
      if (!is_shared) device_ = empty_floats(like, in, py::int_(bytes / 4));
      scratch = is_shared ? reinterpret_cast<char*>(forward.finish.saved) + saved_bytes
                          : address_of<char>(device_);
    }
    Finish& finish = forward.finish;
    finish.tallies = forward.sums.tallies = reinterpret_cast<Tally*>(scratch);
    finish.joints = forward.sums.joints =
        joint_heads ? reinterpret_cast<float*>(scratch + tally_bytes) : nullptr;
    finish.workspace = scratch + tally_bytes + joint_bytes;
    finish.parts = parts, finish.heads = in.joint_heads(), finish.classes = k;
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
  static py::tuple empty_losses(const Unchecked<Host>& call, Object anchor) {
    const Inputs& in = call.inputs;
    if (call.reduction == Reduction::none) {
      py::list shape;
      if (in.planes && !has_joint(in.kind)) shape.append(in.heads);
      if (!has_joint(in.kind)) shape.append(in.batch);
      if (call.tensors[kAnchor]->shape.count == 3 && !in.planes) shape.append(in.heads);
      return py::make_tuple(empty_floats(anchor, in, shape));
    }
    const py::object first =
        Backend::on_host ? empty_like(torch->host_scalar) : empty_floats(anchor, in, py::tuple());
    if (!has_total(in.kind)) return py::make_tuple(first);
    return py::make_tuple(first, empty_like(first), empty_like(first));
  }

  static py::object prepare(const Unchecked<Host>& call, const Forward& forward) {
    Prepared<Host> prepared{call.inputs, call.device(), forward.finish.saved, {}};
    prepared.inputs.ensemble = {};
    std::copy(call.tensors, call.tensors + kSavedTensors, prepared.tensors);
    return prepared.packed();
  }

 public:
  static py::object forward(Object kind, Object inputs, Object constants, bool with_gradients) {
    const InputFields given(inputs);
    const OptionFields options(constants);
    Unchecked<Host> call(kind_of(kind), given, options, with_gradients);
    if (!call.is_valid) return py::none();
    const Inputs& in = call.inputs;
    const auto is_differentiated = [](const auto& view) { return view && view->requires_grad; };
    with_gradients &= std::any_of(call.tensors, call.tensors + kTargets, is_differentiated);
    const py::tuple losses = empty_losses(call, given.anchor);
    const bool is_ensemble = in.kind == Kind::ensemble,
               is_reduced = call.reduction != Reduction::none;
    Forward forward{
        {}, finish_of(in.kind, options, losses), is_ensemble && flag(options.update), {}};
    const Workspace<Backend> workspace(given.anchor, in, forward);
    if (!is_reduced && !has_joint(in.kind)) forward.sums.rows = address_of<float>(losses[0]);
    py::object intermediate = py::none(), gradients = py::none();
    if (with_gradients && is_ensemble) {
      const Dense& anchor = *call.tensors[kAnchor];
      intermediate = anchor.contiguous_like(given.anchor, torch->float32, Backend::on_host);
      forward.sums.intermediate = address_of<float>(intermediate);
      call.tensors[kIntermediate] = {torch->float32, anchor.shape, strides_of(intermediate),
                                     forward.sums.intermediate, false};
    }
    if (with_gradients && is_reduced && Backend::precomputes(in)) {
      gradients = empty_gradients(call.tensors, Items(inputs), Backend::on_host);
      forward.gradients = gradients_of(in, gradients);
    }
    bool is_served;
    run<Host>(call.device(), [&](auto place) { is_served = Backend::forward(place, in, forward); });
    if (!is_served) return py::none();
    return py::make_tuple(losses, workspace.saved, intermediate, gradients,
                          with_gradients && is_reduced ? prepare(call, forward) : py::none());
  }

  // Maps (ensemble, values) to float32 (ensemble, target), or given the first two's `types`, the
  // gradients back.
  static py::object ema(Object first, Object second, Object momentum, Object step, Object types) {
    DenseReader<Host> reader(Numbers::kMost);
    const auto x = reader.read(first), y = reader.read(second);
    if (!x || !y || !(y->shape == x->shape) || !x->is_floating() || !y->is_floating())
      return py::none();
    const bool is_flat = x->is_contiguous() && y->is_contiguous();
    if (!is_flat && x->shape.count != 2) return py::none();
    if (!is_number(momentum) || !PyLong_CheckExact(step.ptr())) return py::none();
    int overflow;
    const int64_t count = PyLong_AsLongLongAndOverflow(step.ptr(), &overflow);
    const double kept = number_of(momentum);
    if (count < 1 || !(kept >= 0 && kept < 1)) return py::none();
    const bool backward = !types.is_none();
    const int64_t rows = is_flat ? 1 : x->shape.at[0], columns = x->shape.product() / rows;
    const auto type = [&](int n) { return backward ? Items(types)[n] : torch->float32; };
    const py::object first_out = x->contiguous_like(first, type(0), Backend::on_host);
    const py::object second_out = y->contiguous_like(second, type(1), Backend::on_host);
    const auto flat = [&](void* data, Object dtype) {
      return View{data, type_of(dtype), columns, 0, 1};
    };
    const auto read = [&](const Dense& of) {
      return is_flat ? flat(of.data, of.dtype) : of.view();
    };
    const Ema in{rows,
                 columns,
                 read(*x),
                 read(*y),
                 flat(data_of(first_out), type(0)),
                 flat(data_of(second_out), type(1)),
                 kept,
                 nullptr,
                 count,
                 backward};
    run<Host>(reader.device(), [&](auto place) { Backend::ema(place, in); });
    return py::make_tuple(first_out, second_out);
  }

  static void define(py::module_& module) {
    module.def("forward", forward);
    module.def("prepared_backward", Prepared<Host>::backward);
    module.def("prepared_layouts", Prepared<Host>::layouts);
    module.def("ema_fast_path", ema);
  }
};

}  // namespace fk::bindings
