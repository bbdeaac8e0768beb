// The memory of a forward pass that is made in one call.
#pragma once

#include <memory>

#include "structs.h"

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

// As Call.empty_losses, in a third of its time.
inline py::tuple empty_losses(py::handle call, const Inputs& in, bool on_host) {
  if (reduction_of(call) == Reduction::none) return call.attr("empty_losses")();
  const py::object first = on_host ? empty_like(torch->host_scalar)
                                   : empty_floats(FK_FIELD(call, anchor), in, py::tuple());
  if (!has_total(in.kind)) return py::make_tuple(first);
  return py::make_tuple(first, empty_like(first), empty_like(first));
}

}  // namespace fk::bindings
