// The two matrix products of mutual information, blocked for the registers.
#pragma once

#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

// 12 sums for 16 registers, or up to 25 for the 32 of AVX-512.
constexpr int kJointSums = kLanes == 16 ? 25 : 12, kJointVectors = kLanes == 16 ? 5 : 3;
constexpr int kCouplingRows = kLanes == 16 ? 12 : 6;

// The memory of the next block of rows. A product's loop over this block's rows fetches one cache
// line of each, so successive loops take the lines in turn.
class NextBlock {
 public:
  // A run of `bytes` in each row. The first starts at `offset`, and the rest `step` bytes apart.
  void add(const View& view, int64_t offset, int64_t step, int64_t bytes) {
    for (int64_t line = 0; view.data && line < bytes + 60 && count_ < kMost; line += 64) {
      lines_[count_++] = {view, offset + line / bytes_of(view.type), step};
    }
  }

  Ahead take() { return taken_ < count_ ? lines_[taken_++] : Ahead{}; }

 private:
  static constexpr int kMost = 28;
  Ahead lines_[kMost];
  int count_ = 0, taken_ = 0;
};

// J += pᵀq over a block of rows: p as tiles `tile_length` apart, q as plain rows of `width` floats.
struct JointBlock {
  const Vec* p;
  const float* q;
  int64_t tiles, tile_length, width;
  double* joint;
  NextBlock& next;

  template <int kVectors>
  void add_panel(int64_t classes, int64_t j, int64_t vectors) const {
    if constexpr (kVectors > 1) {
      if (vectors < kVectors) return add_panel<kVectors - 1>(classes, j, vectors);
    }
    constexpr int kFitting = kJointSums / kVectors;
    constexpr int kJointRows = kFitting < kMostJointRows ? kFitting : kMostJointRows;
    for (int64_t i = 0; i < classes; i += kJointRows) {
      Vec sums[kJointRows][kVectors] = {};
      const float* q_row = q + j;
      const Ahead ahead = next.take();
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const float* p_rows = reinterpret_cast<const float*>(p + tile * tile_length + i);
#pragma GCC unroll 2
        for (int lane = 0; lane < kLanes; ++lane, q_row += width) {
          ahead.fetch(tile * kLanes + lane);
#pragma GCC unroll 10
          for (int m = 0; m < kJointRows; ++m) {
            const Vec left = splat(p_rows[m * kLanes + lane]);
#pragma GCC unroll 5
            for (int n = 0; n < kVectors; ++n) sums[m][n] += left * load(q_row + n * kLanes);
          }
        }
      }
#pragma GCC unroll 10
      for (int m = 0; m < kJointRows; ++m) {
#pragma GCC unroll 5
        for (int n = 0; n < kVectors; ++n) {
          if (i + m >= classes) break;
          *reinterpret_cast<Doubles*>(joint + (i + m) * width + j + n * kLanes) += sums[m][n];
        }
      }
    }
  }

  void add(int64_t classes) const {
    // Panels of nearly equal width, since a narrow one loads more for each FMA.
    for (int64_t j = 0; j < width;) {
      const int left = int(width - j) / kLanes, panels = (left + kJointVectors - 1) / kJointVectors;
      const int vectors = (left + panels - 1) / panels;
      add_panel<kJointVectors>(classes, j, vectors);
      j += vectors * kLanes;
    }
  }
};

// by_p = coefficient · Mq and by_q = coefficient · Mp. M is symmetric, so both share its loads, and
// a few of its rows can be read as columns, from one pointer.
struct CouplingProduct {
  const float* coupling;
  int64_t classes;
  float coefficient;
  const Vec *p, *q;
  Vec *by_p, *by_q;

  template <int kRows, bool kBoth = true>
  FK_INLINE void rows(int64_t i, int64_t count, Ahead ahead) const {
    if constexpr (kRows > 1) {
      if (count < kRows) return rows<kRows - 1, kBoth>(i, count, ahead);
    }
    Vec from_q[kRows] = {}, from_p[kRows] = {};
    const float* entries = coupling + i;
    for (int64_t j = 0; j < classes; ++j, entries += classes) {
      ahead.fetch(j);
#pragma GCC unroll 12
      for (int m = 0; m < kRows; ++m) {
        const Vec entry = splat(entries[m]);
        from_q[m] += entry * q[j];
        if (kBoth) from_p[m] += entry * p[j];
      }
    }
#pragma GCC unroll 12
    for (int m = 0; m < kRows; ++m) {
      by_p[i + m] = coefficient * from_q[m];
      if (kBoth) by_q[i + m] = coefficient * from_p[m];
    }
  }
};

// In blocks of nearly equal height, since a low one has too few sums to hide an FMA's latency.
__attribute__((noinline)) inline void multiply_coupling(const CouplingProduct product, Ahead first,
                                                        Ahead second) {
  const int k = int(product.classes), blocks = (k + kCouplingRows - 1) / kCouplingRows;
  for (int block = 0, i = 0; block < blocks; ++block) {
    const int count = (k - i) / (blocks - block);
    const Ahead& ahead = block % 2 ? second : first;
    product.rows<kCouplingRows>(i, count, ahead.share(block / 2, (blocks + 1 - block % 2) / 2, k));
    i += count;
  }
}

// by_p alone.
__attribute__((noinline)) inline void multiply_positive(const CouplingProduct product,
                                                        Ahead ahead) {
  constexpr int kRows = 8;
  const int k = int(product.classes), blocks = (k + kRows - 1) / kRows;
  for (int block = 0, i = 0; block < blocks; ++block) {
    const int count = (k - i) / (blocks - block);
    product.rows<kRows, false>(i, count, block ? Ahead{} : ahead);
    i += count;
  }
}

}  // namespace fk::cpu::FK_LEVEL
