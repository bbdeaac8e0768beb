#!/usr/bin/env bash
# tests/build.sh NAME builds in build/NAME, with the Python, CMake and Ninja on PATH:
#   emulated   the CUDA kernels for the emulator
#   checked    those and the CPU kernels, with ASan and UBSan
# Further arguments go to CMake. The installed package stays as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$1" = checked ]; then
  option=-DFK_CHECKED=ON target=all
else
  option=-DCMAKE_BUILD_TYPE=Release target=_cuda
fi

cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DFK_CUDA=EMULATED "$option" "${@:2}" \
  -DPython_EXECUTABLE="$(python -c 'import sys; print(sys.executable)')" \
  -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
cmake --build "build/$1" --target "$target"
