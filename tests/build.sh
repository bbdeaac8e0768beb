#!/usr/bin/env bash
# Builds the CUDA kernels for the emulator in build/NAME, with the Python, CMake and Ninja on PATH.
# Further arguments go to CMake. The installed package stays as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DFK_CUDA=EMULATED "${@:2}" \
  -DPython_EXECUTABLE="$(python -c 'import sys; print(sys.executable)')" \
  -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
cmake --build "build/$1" --target _cuda
