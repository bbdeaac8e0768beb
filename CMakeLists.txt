cmake_minimum_required(VERSION 3.24)
project(fuzzykernels LANGUAGES CXX)

option(FK_CHECKED "Build for the tests: ASan, UBSan, and 16-lane kernels that run anywhere" OFF)
set(FK_CUDA AUTO CACHE STRING "The CUDA kernels: AUTO (if there is an nvcc), ON, OFF, or EMULATED")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(MSVC)
  message(FATAL_ERROR "fuzzykernels needs GCC or Clang; on Windows, install it under WSL")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include_directories(csrc)

if(FK_CHECKED)
  add_compile_definitions(FK_CHECKED)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all;-O1;-g1>")
  add_link_options(-fsanitize=address,undefined)
  # Optimising pybind11's templates takes longer than the tests spend in them.
  set_source_files_properties(python_api/cpu_module.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()

# NO_EXTRAS: link-time optimisation would mix code for different instruction sets.
file(GLOB launchers CONFIGURE_DEPENDS csrc/cpu/launch_*.cpp)
pybind11_add_module(_cpu NO_EXTRAS python_api/cpu_module.cpp csrc/cpu/levels.cpp ${launchers})
target_compile_options(_cpu PRIVATE -Wall -Wextra)

# On macOS a second OpenMP runtime beside torch's aborts the process.
if(NOT APPLE)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(_cpu PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()

function(add_level name lanes)
  add_library(${name} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(${name} PRIVATE FK_LEVEL=${name} FK_LANES=${lanes})
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-psabi -fopenmp-simd -ffp-contract=fast
                                         -fno-math-errno -fno-trapping-math ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

add_level(portable 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(_cpu PRIVATE FK_X86)
  add_level(avx2 8 -mavx2 -mfma -mf16c -mtune=skylake)
  add_level(avx512 16 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
            -mtune=skylake-avx512 -mprefer-vector-width=512)
  # GCC 12 warns about the undefined vectors inside its own AVX-512 intrinsics.
  target_compile_options(
    avx512 PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
if(FK_CHECKED)
  add_level(portable16 16)
endif()

install(TARGETS _cpu LIBRARY DESTINATION fuzzykernels)

file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
if(FK_CUDA STREQUAL "EMULATED")
  add_subdirectory(tests/emulator)
  return()
endif()

if(FK_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No nvcc: building without the cuda backend. Triton will serve GPUs")
    return()
  endif()
elseif(NOT FK_CUDA)
  return()
endif()

enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
  if(NOT FK_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The cuda backend needs nvcc 12.0 or later")
  endif()
  message(STATUS "nvcc is older than 12.0: building without the cuda backend")
  return()
endif()

# Code for sm_80 also runs on sm_86 and sm_89. The last entry adds PTX, for later GPUs.
if(DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
elseif(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100)
else()
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()

pybind11_add_module(_cuda NO_EXTRAS python_api/cuda_module.cpp ${cuda_sources})
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
install(TARGETS _cuda LIBRARY DESTINATION fuzzykernels)
