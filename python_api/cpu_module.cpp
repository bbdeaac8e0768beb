#include <pybind11/stl.h>

#include "bindings.h"
#include "cpu/launch.h"
#include "cpu/levels.h"

PYBIND11_MODULE(_cpu, module) {
  fk::bindings::define<fk::cpu::Backend>(module);
  module.def("levels", fk::cpu::levels);
  module.def("level", fk::cpu::level);
  module.def("set_level", fk::cpu::set_level);
#ifdef _OPENMP
  module.attr("has_threads") = true;
#else
  module.attr("has_threads") = false;
#endif
}
