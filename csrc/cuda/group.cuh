// A group is the adjacent threads that share a row: a power of two up to a warp, or a whole block.
//
// Reductions go in a fixed order and leave the same bits in every thread. The whole warp must reach
// them, and for a whole block the whole block.
#pragma once

#include "common/half.h"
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
    if (lanes == 1) return value;
    int distance = smaller(lanes, kWarp) / 2;
#pragma unroll 1
    do {
      value = combine(value, from_other_lane(value, distance));
    } while (distance >>= 1);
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

// The sum of the tallies of a block's threads.
FK_DEVICE Tally block_sum(const Tally& own, int threads) {
  const auto [supervised, unsupervised] = Group(threads).sum(Both<Both<double>>{
      {own.supervised, own.supervised_count}, {own.unsupervised, own.unsupervised_count}});
  return {supervised.first, supervised.second, unsupervised.first, unsupervised.second};
}

// Leaves a block's sum in its place among the partial sums.
FK_DEVICE void write_tally(const Tally& own, int threads, Tally* tallies) {
  const Tally sum = block_sum(own, threads);
  if (threadIdx.x == 0) tallies[blockIdx.x] = sum;
}

}  // namespace fk::cuda
