#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace emulator {

struct Launch {
  int device;
  uintptr_t stream;
  uintptr_t kernel;  // its address within the module, as nm prints it
  unsigned blocks, threads;
  size_t shared_bytes;    // dynamic
  std::string arguments;  // as a GPU gets them: each at its own alignment
};

struct Controls {
  bool descending = false;  // the order of blocks, of warps, and of a warp's threads
  bool fails = false;       // whether launches are refused
  bool records = true;      // whether launches are noted
  bool runs = true;         // whether their kernels run
  bool has_tf32 = true;     // false for sm_75
  int device = 0;
  uintptr_t stream = 0;
  std::vector<Launch> launches;
};

inline Controls controls;

}  // namespace emulator
