#include <pybind11/stl.h>

#include "bindings.h"
#include "cpu/launch.h"
#include "cpu/levels.h"

namespace {

using namespace fk::bindings;

py::handle get_num_threads;

int threads(py::handle) { return int(integer(owned(PyObject_CallNoArgs(get_num_threads.ptr())))); }

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  get_num_threads = Torch::attribute("get_num_threads");
  Module<fk::cpu::Backend, threads>::define(module);
  module.def("levels", fk::cpu::levels);
  module.def("level", fk::cpu::level);
  module.def("set_level", fk::cpu::set_level);
#ifdef _OPENMP
  module.attr("has_threads") = true;
#else
  module.attr("has_threads") = false;
#endif
}
