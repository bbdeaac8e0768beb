// The two matrix products of mutual information, blocked for the registers.
#pragma once

#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

// 12 accumulators for 16 registers, or 24 for the 32 of AVX-512.
constexpr int kJointRows = kLanes == 16 ? 8 : 4, kJointVectors = 3;
constexpr int kPullRows = 6;

// J += pᵀq over a block of rows: p as tiles `tile_length` apart, q as plain rows of `width` floats.
struct JointBlock {
  const Vec* p;
  const float* q;
  int64_t tiles, tile_length, width;
  double* joint;

  template <int kVectors>
  void add_panel(int64_t classes, int64_t j) const {
    for (int64_t i = 0; i < classes; i += kJointRows) {
      Vec sums[kJointRows][kVectors] = {};
      const float* q_row = q + j;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const float* p_rows = reinterpret_cast<const float*>(p + tile * tile_length + i);
#pragma GCC unroll 2
        for (int lane = 0; lane < kLanes; ++lane, q_row += width) {
#pragma GCC unroll 8
          for (int m = 0; m < kJointRows; ++m) {
            const Vec left = splat(p_rows[m * kLanes + lane]);
#pragma GCC unroll 3
            for (int n = 0; n < kVectors; ++n) sums[m][n] += left * load(q_row + n * kLanes);
          }
        }
      }
#pragma GCC unroll 8
      for (int m = 0; m < kJointRows; ++m) {
#pragma GCC unroll 3
        for (int n = 0; n < kVectors; ++n) {
          *reinterpret_cast<Doubles*>(joint + (i + m) * width + j + n * kLanes) += sums[m][n];
        }
      }
    }
  }

  void add(int64_t classes) const {
    for (int64_t j = 0; j < width;) {
      const int64_t left = (width - j) / kLanes;
      // Four go as two and two: a panel of one has too few sums to hide an FMA's latency.
      const int64_t vectors = left == 4 ? 2 : smaller(left, kJointVectors);
      if (vectors == 3) add_panel<3>(classes, j);
      if (vectors == 2) add_panel<2>(classes, j);
      if (vectors == 1) add_panel<1>(classes, j);
      j += vectors * kLanes;
    }
  }
};

// by_p = coefficient · Mq and by_q = coefficient · Mp. M is symmetric, so both share its loads.
inline void pull(const float* coupling, int64_t classes, float coefficient, const Vec* p,
                 const Vec* q, Vec* by_p, Vec* by_q) {
  for (int64_t i = 0; i < classes; i += kPullRows) {
    const float* rows[kPullRows];
    for (int m = 0; m < kPullRows; ++m) rows[m] = coupling + smaller(i + m, classes - 1) * classes;
    Vec from_q[kPullRows] = {}, from_p[kPullRows] = {};
#pragma GCC unroll 2
    for (int64_t j = 0; j < classes; ++j) {
#pragma GCC unroll 6
      for (int m = 0; m < kPullRows; ++m) {
        const Vec entry = splat(rows[m][j]);
        from_q[m] += entry * q[j];
        from_p[m] += entry * p[j];
      }
    }
#pragma GCC unroll 6
    for (int m = 0; m < kPullRows; ++m) {
      by_p[i + m] = coefficient * from_q[m];
      by_q[i + m] = coefficient * from_p[m];
    }
  }
}

}  // namespace fk::cpu::FK_LEVEL
