#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace emulator {

struct Controls {
  bool descending = false;  // the order of blocks, of warps, and of a warp's threads
  bool fails = false;       // whether launches are refused
  int device = 0;
  uintptr_t stream = 0;
  std::vector<std::pair<int, uintptr_t>> launches;  // the device and stream of each
};

inline Controls controls;

}  // namespace emulator
