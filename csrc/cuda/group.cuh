// A group is the adjacent threads that share a row: a power of two up to a warp, or a whole block.
//
// Reductions go in a fixed order and leave the same bits in every thread. The whole warp must reach
// them, and for a whole block the whole block.
#pragma once

#include "common/terms.h"
#include "cuda/grid.cuh"

namespace fk::cuda {

// Two values that are reduced together, in one chain of shuffles.
template <class T>
struct Both {
  T first, second;

  FK_DEVICE Both operator+(const Both& other) const {
    return {first + other.first, second + other.second};
  }
};

template <class T>
FK_DEVICE T from_other_lane(const T& value, int distance) {
  return __shfl_xor_sync(0xffffffffu, value, distance);
}

template <class T>
FK_DEVICE Both<T> from_other_lane(const Both<T>& both, int distance) {
  return {from_other_lane(both.first, distance), from_other_lane(both.second, distance)};
}

class Group {
 public:
  FK_DEVICE explicit Group(int threads) : lanes(threads), lane(int(threadIdx.x) & (threads - 1)) {}

  template <class T, class Combine>
  FK_DEVICE T reduce(T value, Combine combine) const {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (lanes <= distance) return value;
      value = combine(value, from_other_lane(value, distance));
    }
    if (lanes <= kWarp) return value;
    __shared__ T of_warps[kMostWarps];
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warps[0];
#pragma unroll 1
    for (int warp = 1; warp < lanes / kWarp; ++warp) value = combine(value, of_warps[warp]);
    __syncthreads();
    return value;
  }

  template <class T>
  FK_DEVICE T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

  // Skips NaN, which still reaches every sum that follows.
  FK_DEVICE float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  // Orders the shared memory of the group's warp, or of its block.
  FK_DEVICE void sync() const {
    if (lanes > kWarp) {
      __syncthreads();
    } else {
      __syncwarp();
    }
  }

  const int lanes, lane;
};

// Leaves the sum of the tallies of a block's threads in `sum`.
FK_DEVICE void add_tallies(const Tally& own, int threads, Tally* sum) {
  // Lanes swap what the other keeps, until each adds up one of the four fields.
  const auto swapped = [](double low, double high, int distance) {
    const bool keeps_high = threadIdx.x & distance;
    return (keeps_high ? high : low) + from_other_lane(keeps_high ? low : high, distance);
  };
  const double supervised = swapped(own.supervised, own.supervised_count, 1);
  double field = swapped(supervised, swapped(own.unsupervised, own.unsupervised_count, 1), 2);
#pragma unroll
  for (int distance = 4; distance < kWarp; distance *= 2) field += from_other_lane(field, distance);
  __shared__ double of_warps[kMostWarps][4];
  if (threadIdx.x % kWarp < 4) of_warps[threadIdx.x / kWarp][threadIdx.x % kWarp] = field;
  __syncthreads();
  if (threadIdx.x >= 4) return;
  for (int warp = 1; warp < threads / kWarp; ++warp) field += of_warps[warp][threadIdx.x];
  reinterpret_cast<double*>(sum)[threadIdx.x] = field;
}

}  // namespace fk::cuda
