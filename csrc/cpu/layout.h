// How rows lie in a tile, the array of vectors that every loss works on.
//
// With few classes a tile is kLanes rows, transposed: tile[c] holds class c of every row. Sums and
// maxima over classes are then plain vector operations, a row's logarithms and divisions are
// vectorised too, and no lane idles. The price is two shuffles a vector on the way in and out.
//
// With many classes that would not fit in the first cache, so a tile is one row as it lies in
// memory. Every lane then stands for that row, and sums and maxima end with a step across lanes.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace fk::cpu::FK_LEVEL {

// Bit n stands for lane n.
using LaneSet = uint32_t;

constexpr LaneSet kAllLanes = (1u << kLanes) - 1;

FK_INLINE bool has(LaneSet lanes, int lane) { return (lanes >> lane) & 1u; }

template <class Test>
FK_INLINE LaneSet lanes_where(LaneSet among, Test test) {
  LaneSet lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (has(among, lane)) lanes |= LaneSet{test(lane)} << lane;
  }
  return lanes;
}

FK_INLINE LaneSet lanes_not_zero(Vec values) {
#if defined(__AVX512F__)
  uint16_t mask = _mm512_cmpneq_ps_mask(values, Vec{});
  // GCC 12 can spill a mask's 16 bits and reload 32. In an ordinary register it is widened right.
  asm("" : "+r"(mask));
  return mask;
#elif defined(__AVX2__) && FK_LANES == 8
  return _mm256_movemask_ps((Vec)(values != 0.0f));
#else
  return lanes_where(kAllLanes, [&](int lane) { return values[lane] != 0; });
#endif
}

FK_INLINE bool has_negative_lane(Vec values) {
  return lanes_not_zero(values < 0.0f ? values : Vec{}) != 0;
}

// `chosen` in these lanes and `other` elsewhere.
FK_INLINE Vec select(LaneSet lanes, Vec chosen, Vec other = Vec{}) {
  Bits bit{};
  for (int lane = 0; lane < kLanes; ++lane) bit[lane] = 1u << lane;
  return (bit & lanes) != 0 ? chosen : other;
}

struct Layout {
  int64_t classes, vectors;
  bool one_row;

  FK_INLINE explicit Layout(int64_t count) : Layout(count, count > kWidestJoint) {}
  FK_INLINE Layout(int64_t count, bool is_one_row)
      : classes(count),
        vectors(is_one_row ? round_up(count, kLanes) / kLanes : count),
        one_row(is_one_row) {}

  FK_INLINE int64_t rows() const { return one_row ? 1 : kLanes; }
  FK_INLINE int64_t row_of(int64_t first, int lane) const { return one_row ? first : first + lane; }

  // The lanes of the tile at `row` whose rows come before `end`.
  FK_INLINE LaneSet present(int64_t row, int64_t end) const {
    return one_row ? kAllLanes : (1u << smaller(end - row, kLanes)) - 1;
  }

  // Those of `among` for which test(row) holds.
  template <class Test>
  FK_INLINE LaneSet where(int64_t row, LaneSet among, Test test) const {
    if (one_row) return among && test(row) ? kAllLanes : 0;
    return lanes_where(among, [&](int lane) { return test(row + lane); });
  }

  // The classes of a tile's first vector, and how many further those of each next one are.
  FK_INLINE Vec first_classes() const {
    return one_row ? of_lanes<Vec>([](int lane) { return float(lane); }) : Vec{};
  }
  FK_INLINE float class_step() const { return one_row ? kLanes : 1; }

  FK_INLINE int count(LaneSet lanes) const {
    return one_row ? lanes != 0 : __builtin_popcount(lanes);
  }

  // The sum over a tile's rows of a value that each has.
  FK_INLINE double total(Vec values) const { return one_row ? values[0] : sum_lanes(values); }

  // Each row's sum or maximum, from the lanes' own.
  FK_INLINE Vec summed(Vec own) const { return one_row ? splat(float(sum_lanes(own))) : own; }
  FK_INLINE Vec largest(Vec own) const {
    if (!one_row) return own;
    float most = own[0];
    for (int lane = 1; lane < kLanes; ++lane) most = own[lane] > most ? own[lane] : most;
    return splat(most);
  }

  // A row is read with zeros after its end. As logits, they must count for nothing.
  FK_INLINE void pad_logits(Vec* tile) const {
    if (!one_row) return;
    const LaneSet inside = (1u << (classes - (vectors - 1) * kLanes)) - 1;
    tile[vectors - 1] = select(inside, tile[vectors - 1], splat(-INFINITY));
  }

  // Each row's Σ term(c), in runs. Many runs are added in double, because thousands of equal terms
  // would all round the same way in float32.
  template <class Term>
  FK_INLINE Vec sum(Term term) const {
    constexpr int64_t kRun = 32, kFewRuns = 4;
    const int64_t length = vectors;
    Vec few{};
    Doubles many{};
    for (int64_t begin = 0; begin < length; begin += kRun) {
      const int64_t end = smaller(begin + kRun, length);
      Vec run{};
#pragma GCC unroll 2
      for (int64_t c = begin; c < end; ++c) run += term(c);
      if (length <= kFewRuns * kRun) {
        few += run;
      } else {
        many += run;
      }
    }
    return summed(length <= kFewRuns * kRun ? few : many.rounded());
  }
};

FK_INLINE void copy(const Vec* from, Vec* to, int64_t vectors) {
  for (int64_t c = 0; c < vectors; ++c) to[c] = from[c];
}

}  // namespace fk::cpu::FK_LEVEL
