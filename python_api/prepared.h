// A backward pass that the fast path has prepared: all of its arguments but the gradients.
#pragma once

#include <cstring>

#include "bindings.h"
#include "unchecked.h"

namespace fk::bindings {

// Python keeps it as bytes. It holds no reference: the tensors are autograd's to keep.
template <class Host>
struct Prepared {
  using Backend = typename Host::Backend;
  using Object = py::handle;

  Inputs inputs;
  int device;
  Saved* saved;
  std::optional<Dense> tensors[kSavedTensors];

  py::object packed() const {
    static_assert(std::is_trivially_copyable_v<Prepared>);
    return owned(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(this), sizeof(Prepared)));
  }

  static Prepared unpacked(Object bytes) {
    if (PyBytes_Size(bytes.ptr()) != sizeof(Prepared)) throw py::type_error("not a prepared pass");
    Prepared prepared;
    std::memcpy(static_cast<void*>(&prepared), PyBytes_AS_STRING(bytes.ptr()), sizeof(Prepared));
    return prepared;
  }

  // The tensors' shapes, types and devices in the forward pass.
  static py::list layouts(Object bytes) {
    const Prepared prepared = unpacked(bytes);
    py::list layouts;
    for (const auto& dense : prepared.tensors) {
      layouts.append(dense ? py::make_tuple(dense->shape.as_tuple(), dense->dtype, prepared.device)
                           : py::object(py::none()));
    }
    return layouts;
  }

  // The views' gradients, or None unless the tensors lie as they did and all is plain.
  static py::object backward(Object bytes, Object saved_tensors, Object grad_outputs,
                             Object precomputed) {
    const Prepared prepared = unpacked(bytes);
    const Items tensors(saved_tensors);
    const TermFields terms(prepared.inputs.kind, grad_outputs);
    Backward call{};
    GradOutputs& given = call.grad_outputs;
    given.saved = prepared.saved, given.scale = 1;
    try {
      for (int n = 0; n < kSavedTensors; ++n) {
        if (prepared.tensors[n] && !prepared.tensors[n]->describes(tensors[n])) return py::none();
      }
      if (!read(terms.total, given.total) || !read(terms.supervised, given.supervised.data) ||
          !read(terms.unsupervised, given.unsupervised.data)) {
        return py::none();
      }
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return py::none();  // A batch of gradients has no memory.
    }
    if (const auto& intermediate = prepared.tensors[kIntermediate]) {
      call.intermediate = static_cast<const float*>(intermediate->data);
    }
    call.precomputed = !precomputed.is_none();
    const py::object gradients = call.precomputed
                                     ? py::reinterpret_borrow<py::object>(precomputed)
                                     : empty_gradients(prepared.tensors, tensors, Backend::on_host);
    call.gradients = gradients_of(prepared.inputs, gradients);
    run<Host>(prepared.device,
              [&](auto place) { Backend::backward(place, prepared.inputs, call); });
    return gradients;
  }

 private:
  static bool read(Object scalar, const float*& address) {
    if (scalar.is_none()) return true;
    if (!is_ordinary(scalar) || flag(call(scalar, torch->is_neg))) return false;
    return (address = static_cast<const float*>(data_of(scalar)));
  }
};

}  // namespace fk::bindings
