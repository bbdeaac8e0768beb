#include <pybind11/stl.h>

#include "bindings.h"
#include "cpu/launch.h"
#include "cpu/levels.h"

namespace {

using namespace fk::bindings;

py::handle get_num_threads;

int threads(py::handle) { return int(integer(owned(PyObject_CallNoArgs(get_num_threads.ptr())))); }

void inverse_in_one_pass(py::handle inputs, bool average, float scale, py::handle loss,
                         py::handle by_p, py::handle by_q) {
  const fk::Pair pair = pair_of(inputs);
  const fk::PairGradients out{nullptr, view_of(by_p), {}, view_of(by_q)};
  float* value = address_of<float>(loss);
  Module<fk::cpu::Backend, threads>::run(loss, [&](int team) {
    *value = fk::cpu::Backend::inverse_in_one_pass(team, pair, average, scale, out);
  });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  get_num_threads = Torch::attribute("get_num_threads");
  Module<fk::cpu::Backend, threads>::define(module);
  module.def("inverse_in_one_pass", inverse_in_one_pass);
  module.def("levels", fk::cpu::levels);
  module.def("level", fk::cpu::level);
  module.def("set_level", fk::cpu::set_level);
#ifdef _OPENMP
  module.attr("has_threads") = true;
#else
  module.attr("has_threads") = false;
#endif
}
