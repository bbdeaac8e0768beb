// Matrix products on tensor cores, at the accuracy of float32.
//
// Tensor cores read 11 bits of a factor (TF32). So each factor is split into those and the rest,
// and three products stand for one. The fourth, of the two rests, is under 2.4e-7 of the result.
//
// A warp multiplies a 16×8 matrix by an 8×8 one. With g = lane / 4 and t = lane % 4, a lane holds
//
//   of the left one:   (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   of the right one:  (t, g), (t + 4, g)
//   of the result:     (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
#pragma once

#include "cuda/grid.cuh"

namespace fk::cuda {

// Truncating saves an instruction, and leaves a product up to 1.5e-6 too small.
enum class Split : uint32_t { truncating = 0, rounding = 0x1000 };

template <int kCount>
struct Factor {
  float high[kCount], low[kCount];

  FK_DEVICE explicit Factor(const float (&values)[kCount], Split split = Split::rounding) {
#pragma unroll
    for (int n = 0; n < kCount; ++n) {
      high[n] = __uint_as_float((__float_as_uint(values[n]) + uint32_t(split)) & 0xffffe000u);
      low[n] = values[n] - high[n];
    }
  }
};

using Left = Factor<4>;
using Right = Factor<2>;

// For sm_75, whose tensor cores have no TF32.
FK_DEVICE void add_product_by_shuffles(float (&sums)[4], const Left& left, const Right& right) {
  const int lane = threadIdx.x % kWarp;
  const auto from = [](const auto& factor, int n, int source) {
    return __shfl_sync(0xffffffffu, factor.high[n] + factor.low[n], source);
  };
#pragma unroll 1
  for (int t = 0; t < 4; ++t) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int of_row = lane / 4 * 4 + t, of_column = lane % 4 * 8 + t;
      const float upper = from(left, 2 * half, of_row), lower = from(left, 2 * half + 1, of_row);
      const float even = from(right, half, of_column), odd = from(right, half, of_column + 4);
      sums[0] += upper * even, sums[1] += upper * odd;
      sums[2] += lower * even, sums[3] += lower * odd;
    }
  }
}

FK_DEVICE void add_tf32_product(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
#ifdef FK_EMULATED
  emulator::add_tf32_product(sums, a, b);
#else
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
#endif
}

// Tensor cores round their sums toward zero, so each call may take a unit in the last place off
// `sums`. A sum that must keep its last digits starts from 0 here, and is added up outside.
FK_DEVICE void add_product(float (&sums)[4], const Left& left, const Right& right) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  add_product_by_shuffles(sums, left, right);
#else
#ifdef FK_EMULATED
  if (!emulator::controls.has_tf32) return add_product_by_shuffles(sums, left, right);
#endif
  add_tf32_product(sums, left.low, right.high);
  add_tf32_product(sums, left.high, right.low);
  add_tf32_product(sums, left.high, right.high);
#endif
}

}  // namespace fk::cuda
