# The real .cu files as C++, against this folder's stand-ins for the CUDA headers.
pybind11_add_module(_cuda NO_EXTRAS ../../python_api/cuda_module.cpp fibers.cpp ${cuda_sources})
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
# The scheduler is not under test, and sanitizing it takes a quarter of the emulator's time.
set_source_files_properties(fibers.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
if(FK_CHECKED)
  set_source_files_properties(../../python_api/cuda_module.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
set_target_properties(_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
target_include_directories(_cuda PRIVATE .)
target_compile_definitions(_cuda PRIVATE FK_EMULATED)
target_compile_options(_cuda PRIVATE -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing
                                     -fcf-protection=none)
