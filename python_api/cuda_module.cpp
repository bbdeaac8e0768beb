#include "bindings.h"
#include "cuda/launch.h"

#ifdef FK_EMULATED
#include "emulator.h"
#endif

namespace {

using namespace fk::bindings;

#ifdef FK_EMULATED
constexpr bool kIsEmulated = true;

fk::cuda::Place place_of(py::handle) { return emulator::requested_place<fk::cuda::Place>(); }
#else
constexpr bool kIsEmulated = false;

py::handle get_device, torch_core, current_stream;

// The tensor's device, and torch's current stream there. The raw call is the one that torch's own
// compiled kernels use; torch.cuda.current_stream takes longer than a launch.
fk::cuda::Place place_of(py::handle tensor) {
  const py::object device = call(tensor, get_device);
  const py::object stream =
      owned(PyObject_CallMethodOneArg(torch_core.ptr(), current_stream.ptr(), device.ptr()));
  return {int(integer(device)), PyLong_AsVoidPtr(stream.ptr())};
}
#endif

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  Module<fk::cuda::Backend, place_of>::define(module);
  module.def("problem", fk::cuda::Backend::problem);
  module.attr("is_emulated") = kIsEmulated;
#ifdef FK_EMULATED
  emulator::define_controls(module);
#else
  get_device = Torch::name("get_device");
  torch_core = Torch::attribute("_C");
  current_stream = Torch::name("_cuda_getCurrentRawStream");
#endif
}
