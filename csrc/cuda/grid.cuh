// The host's side of a launch: the device, the grid, and errors.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "cuda/launch.h"

#define FK_DEVICE __device__ __forceinline__

namespace fk::cuda {

constexpr int kWarp = 32, kMostWarps = 16;

// Grids are sized for an H100's, and never for the GPU at hand, so the sums do not depend on that.
constexpr int kMultiprocessors = 132;
constexpr int64_t kMostBlocks = 4096;

template <class Number>
FK_INLINE constexpr Number divide_up(Number value, int64_t step) {
  return (value + Number(step) - 1) / Number(step);
}

template <class Number>
FK_INLINE constexpr Number smaller(Number one, Number other) {
  return one < other ? one : other;
}

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw LaunchError(std::string("CUDA error: ") + cudaGetErrorString(error));
}

// Makes a device current, and gives the caller's back afterwards.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&before_));
    if (before_ != device_) check(cudaSetDevice(device_));
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    if (before_ != device_) cudaSetDevice(before_);
  }

 private:
  int device_, before_ = 0;
};

struct Grid {
  int64_t blocks;
  int threads, shared_bytes = 0;
};

// A block's `shared_bytes`.
FK_DEVICE char* shared_memory() {
#ifdef FK_EMULATED
  return emulator::shared_memory;
#else
  extern __shared__ uint4 memory[];
  return reinterpret_cast<char*>(memory);
#endif
}

template <class... Parameters, class... Arguments>
void launch(Place place, Grid grid, void (*kernel)(Parameters...), const Arguments&... arguments) {
  // A kernel gets 48 KB unasked, of which reductions take up to 2 KB. None needs more than the
  // 64 KB of sm_75, and each asks for the same at every launch.
  constexpr int kUnaskedShared = 46 << 10;
  if (grid.blocks > INT32_MAX) throw std::invalid_argument("the batch is too large for one launch");
  if (grid.blocks == 0) return;
  const OnDevice current(place.device);
  if (grid.shared_bytes > kUnaskedShared) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               grid.shared_bytes));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(place.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace fk::cuda
