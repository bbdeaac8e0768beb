#include "cuda/launch.h"
#include "fast_path.h"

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

  static std::optional<int> device_of(py::handle tensor) {
    if (!flag(py::getattr(tensor, kIsEmulated ? torch->is_cpu : torch->is_cuda))) return {};
    return int(integer(call(tensor, torch->get_device)));
  }

#ifdef FK_EMULATED
  static fk::cuda::Place place(int) { return emulator::requested_place<fk::cuda::Place>(); }
#else
  // torch's current stream on the device. The raw call is the one that torch's own compiled
  // kernels use; torch.cuda.current_stream takes longer than a launch.
  static fk::cuda::Place place(int device) {
    static const py::handle current_stream = Torch::name("_cuda_getCurrentRawStream");
    const py::object stream = owned(
        PyObject_CallMethodOneArg(torch_core.ptr(), current_stream.ptr(), py::int_(device).ptr()));
    return {device, PyLong_AsVoidPtr(stream.ptr())};
  }
#endif

  static inline py::handle torch_core;
};

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  Module<Gpu>::define(module);
  FastPath<Gpu>::define(module);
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
