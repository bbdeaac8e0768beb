#include <pybind11/stl.h>

#include "bindings.h"
#include "cpu/launch.h"
#include "cpu/levels.h"
#include "signature.h"

namespace {

using namespace fk::bindings;

struct Cpu {
  using Backend = fk::cpu::Backend;

  static int place(py::handle) {
    return int(integer(owned(PyObject_CallNoArgs(get_num_threads.ptr()))));
  }

  static inline py::handle get_num_threads;
};

fk::cpu::ConvPoolRelu conv_pool_relu_of(py::handle images, py::handle weights, py::handle winners) {
  const Numbers in = shape_of(images), out = shape_of(winners);
  return {in.at[0],
          in.at[1],
          in.at[2],
          in.at[3],
          out.at[3],
          out.at[1] * out.at[2],
          address_of<const float>(images),
          address_of<const float>(weights),
          address_of<int32_t>(winners)};
}

void conv_pool_relu_forward(py::handle images, py::handle weights, py::handle winners,
                            py::handle bias, py::handle out) {
  const fk::cpu::ConvPoolRelu layer = conv_pool_relu_of(images, weights, winners);
  const float* biases = address_of<const float>(bias);
  float* values = address_of<float>(out);
  run<Cpu>(out, [&](int team) { fk::cpu::conv_pool_relu_forward(team, layer, biases, values); });
}

void conv_pool_relu_backward(py::handle images, py::handle weights, py::handle winners,
                             py::handle upstream, py::handle by_images, py::handle by_weights,
                             py::handle by_bias) {
  const fk::cpu::ConvPoolRelu layer = conv_pool_relu_of(images, weights, winners);
  const fk::cpu::ConvPoolReluGradients out{
      address_of<const float>(upstream), address_of<float>(by_images),
      address_of<float>(by_weights), address_of<float>(by_bias)};
  run<Cpu>(images, [&](int team) { fk::cpu::conv_pool_relu_backward(team, layer, out); });
}

// The three are (rows, columns, frequencies).
void multiply_spectra(py::handle left, py::handle right, py::handle out, bool conjugate,
                      bool accumulate) {
  const auto matrix = [](py::handle tensor) {
    const Numbers strides = strides_of(tensor);
    return fk::cpu::Spectra::Matrix{address_of<void>(tensor), strides.at[0], strides.at[1]};
  };
  const Numbers shape = shape_of(out);
  const bool is_double = integer(out.attr("itemsize")) == 16;
  const fk::cpu::Spectra of{
      matrix(left), matrix(right), matrix(out), shape.at[0], shape_of(left).at[1],
      shape.at[1],  shape.at[2],   is_double,   conjugate,   accumulate};
  run<Cpu>(out, [&](int team) { fk::cpu::multiply_spectra(team, of); });
}

// `partner` is (images, classes, plane), and `layout` the other sizes in their order.
fk::cpu::Shifted shifted_of(py::handle partner, const py::tuple& layout) {
  const Numbers shape = shape_of(partner), rest(layout);
  const auto* data = address_of<const float>(partner);
  return {data,       shape.at[0], shape.at[1], shape.at[2],
          rest.at[0], rest.at[1],  rest.at[2],  rest.at[3]};
}

template <class Out, void (*kernel)(int, const fk::cpu::Shifted&, const float*, Out*)>
void with_shifts(py::handle partner, const py::tuple& layout, py::handle factor, py::handle out) {
  const fk::cpu::Shifted in = shifted_of(partner, layout);
  const float* const from = address_of<const float>(factor);
  Out* const to = address_of<Out>(out);
  run<Cpu>(out, [&](int team) { kernel(team, in, from, to); });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  Module<Cpu>::define(module);
  Cpu::get_num_threads = Torch::attribute("get_num_threads");
  module.def("conv_pool_relu_forward", conv_pool_relu_forward);
  module.def("conv_pool_relu_backward", conv_pool_relu_backward);
  module.def("multiply_spectra", multiply_spectra);
  module.def("add_shifted_joints", with_shifts<double, fk::cpu::add_shifted_joints>);
  module.def("pull_shifted", with_shifts<float, fk::cpu::pull_shifted>);
  module.def("signature", signature);
  module.def("levels", fk::cpu::levels);
  module.def("level", fk::cpu::level);
  module.def("set_level", fk::cpu::set_level);
#ifdef _OPENMP
  module.attr("has_threads") = true;
#else
  module.attr("has_threads") = false;
#endif
}
