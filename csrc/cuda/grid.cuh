// The host's side of a launch: how rows are spread over threads and blocks, and errors.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <type_traits>

#include "cuda/launch.h"

namespace fk::cuda {

constexpr int kThreads = 256, kWarp = 32, kWarps = kThreads / kWarp;

// Several waves on the largest GPU. It does not depend on the GPU at hand, so neither do the sums.
constexpr int64_t kMostBlocks = 4096;

FK_INLINE constexpr int64_t divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

// How many blocks should fit a multiprocessor, if a thread works on this many values of the inputs.
// Left to itself, the compiler spills a few registers to fit one block more.
FK_INLINE constexpr int resident_blocks(int values) {
  return values <= 10 ? 3 : values <= 30 ? 2 : 1;
}

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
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

template <class... Parameters, class... Arguments>
void launch(Place place, int64_t blocks, void (*kernel)(Parameters...), Arguments... arguments) {
  if (blocks > INT32_MAX) throw std::invalid_argument("the batch is too large for one launch");
  if (blocks == 0) return;
  const OnDevice current(place.device);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(place.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Kernels without a joint hold a row in the fewest threads that have registers for it.
struct RowPlan {
  static constexpr int kFewSlots = 5, kSlots = 8, kMostSlots = 16;
  static_assert(kMostSlots * kThreads == Backend::most_classes);

  const int64_t classes;
  int width = 1;

  explicit RowPlan(int64_t count) : classes(count) {
    while (width < kThreads && width * kSlots < classes) width *= 2;
  }

  int64_t blocks(int64_t rows) const {
    return std::clamp<int64_t>(divide_up(rows, kThreads / width), 1, kMostBlocks);
  }

  template <class Launch>
  void with_slots(Launch launch) const {
    if (classes <= width * kFewSlots) return launch(Constant<kFewSlots>());
    if (classes <= width * kSlots) return launch(Constant<kSlots>());
    launch(Constant<kMostSlots>());
  }
};

// Kernels with a joint give a block one head, as a square of threads: a row of the batch in each
// row of the square, and a share of the k×k matrix in each thread.
struct JointPlan {
  static constexpr int kSide = 16;
  static_assert(kSide * kSide == kThreads && 8 * kSide == Backend::widest_joint);

  template <class Launch>
  static void with_slots(int64_t classes, Launch launch) {
    if (classes <= kSide) return launch(Constant<1>());
    if (classes <= 2 * kSide) return launch(Constant<2>());
    if (classes <= 4 * kSide) return launch(Constant<4>());
    if (classes <= 5 * kSide) return launch(Constant<5>());
    launch(Constant<8>());
  }

  // Few enough to fill the GPU, and to add up in float32. Each part costs a k×k matrix, though.
  static int rows_per_part(int64_t batch, int64_t heads, int64_t classes) {
    constexpr int64_t kEnoughBlocks = 256, kMostRows = 128;
    const int64_t rows = std::max(batch * heads / kEnoughBlocks, classes / 2);
    return int(std::min(divide_up(rows, kSide) * kSide, kMostRows));
  }
};

}  // namespace fk::cuda
