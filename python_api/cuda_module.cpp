#include "bindings.h"
#include "cuda/launch.h"

#ifdef FK_EMULATED
#include "emulator.h"
#endif

namespace {

using namespace fk::bindings;

#ifdef FK_EMULATED
constexpr bool kIsEmulated = true;
#else
constexpr bool kIsEmulated = false;
#endif

struct Gpu {
  using Backend = fk::cuda::Backend;

#ifdef FK_EMULATED
  static fk::cuda::Place place(py::handle) { return emulator::requested_place<fk::cuda::Place>(); }
#else
  // torch's current stream on the device. The raw call is the one that torch's own compiled
  // kernels use; torch.cuda.current_stream takes longer than a launch.
  static fk::cuda::Place place(py::handle tensor) {
    const py::object device = call(tensor, torch->get_device);
    static const py::handle current_stream = Torch::name("_cuda_getCurrentRawStream");
    const py::object stream =
        owned(PyObject_CallMethodOneArg(torch_core.ptr(), current_stream.ptr(), device.ptr()));
    return {int(integer(device)), PyLong_AsVoidPtr(stream.ptr())};
  }
#endif

  static inline py::handle torch_core;
};

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  Module<Gpu>::define(module);
  Gpu::torch_core = Torch::attribute("_C");
  const py::module_ interface = py::module_::import("fuzzykernels.backends.interface");
  py::register_local_exception<fk::cuda::LaunchError>(module, "LaunchError",
                                                      interface.attr("LaunchError"));
  module.def("problem", fk::cuda::Backend::problem);
  module.attr("is_emulated") = kIsEmulated;
#ifdef FK_EMULATED
  emulator::define_controls(module);
#endif
}
