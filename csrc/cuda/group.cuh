// A group is the adjacent threads that share a row: a power of two, from one to the whole block.
//
// Reductions go in a fixed order and leave the same bits in every thread. They use barriers, so
// the whole block must reach them: a kernel branches around one only on its own arguments.
#pragma once

#include "common/terms.h"
#include "cuda/grid.cuh"

#define FK_DEVICE __device__ __forceinline__

namespace fk::cuda {

constexpr unsigned kWholeWarp = 0xffffffffu;

// A block's shared memory for reductions across its warps.
struct Exchange {
  double values[kWarps];
};

class Group {
 public:
  FK_DEVICE Group(int threads, Exchange* exchange)
      : width(threads),
        lane(int(threadIdx.x) & (threads - 1)),
        number(int(threadIdx.x) / threads),
        exchange_(exchange) {}

  template <class T, class Combine>
  FK_DEVICE T reduce(T value, Combine combine) const {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance < width) value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
    if (width <= kWarp) return value;
    if (threadIdx.x % kWarp == 0) exchange_->values[threadIdx.x / kWarp] = value;
    __syncthreads();
    const int warps = width / kWarp, first = number * warps;
    value = T(exchange_->values[first]);
    for (int warp = 1; warp < warps; ++warp) {
      value = combine(value, T(exchange_->values[first + warp]));
    }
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

  // Calls step(item, is_present) for this group's share of `items`, as often as every other group
  // of the block does.
  template <class Step>
  FK_DEVICE void for_items(int64_t items, Step step) const {
    const int groups = kThreads / width;
    for (int64_t first = int64_t{blockIdx.x} * groups; first < items;
         first += int64_t{gridDim.x} * groups) {
      step(first + number, first + number < items);
    }
  }

  const int width, lane, number;

 private:
  Exchange* exchange_;
};

// The sum of every thread's tally.
FK_DEVICE Tally block_sum(const Tally& own, Exchange* exchange) {
  const Group block(kThreads, exchange);
  return {block.sum(own.supervised), block.sum(own.supervised_count), block.sum(own.unsupervised),
          block.sum(own.unsupervised_count)};
}

// Leaves a block's sum in its place among the partial sums.
FK_DEVICE void write_tally(const Tally& own, Exchange* exchange, Tally* tallies) {
  const Tally sum = block_sum(own, exchange);
  if (threadIdx.x == 0) tallies[blockIdx.x] = sum;
}

}  // namespace fk::cuda
