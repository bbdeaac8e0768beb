// What the tests can set and see of the emulated GPU.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "controls.h"
#include "cuda_runtime.h"

namespace emulator {

// Stands in for the tensor's device and torch's current stream.
template <class Place>
Place requested_place() {
  return {controls.device, reinterpret_cast<void*>(controls.stream)};
}

inline void define_controls(pybind11::module_& module) {
  pybind11::class_<Launch>(module, "Launch", pybind11::module_local())
      .def_readonly("device", &Launch::device)
      .def_readonly("stream", &Launch::stream)
      .def_readonly("kernel", &Launch::kernel)
      .def_readonly("blocks", &Launch::blocks)
      .def_readonly("threads", &Launch::threads)
      .def_readonly("shared_bytes", &Launch::shared_bytes)
      .def_property_readonly("arguments",
                             [](const Launch& of) { return pybind11::bytes(of.arguments); });
  pybind11::class_<Controls>(module, "Controls", pybind11::module_local())
      .def_readwrite("descending", &Controls::descending)
      .def_readwrite("fails", &Controls::fails)
      .def_readwrite("records", &Controls::records)
      .def_readwrite("runs", &Controls::runs)
      .def_readwrite("has_tf32", &Controls::has_tf32)
      .def_readwrite("device", &Controls::device)
      .def_readwrite("stream", &Controls::stream)
      .def_readwrite("launches", &Controls::launches);
  module.attr("controls") = pybind11::cast(&controls, pybind11::return_value_policy::reference);
  module.def("current_device", [] { return current_device; });
}

}  // namespace emulator
