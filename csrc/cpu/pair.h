// What the two passes over the rows share, in every loss that compares views.
#pragma once

#include "cpu/inverse_cross_entropy.h"
#include "cpu/joint.h"
#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

constexpr int64_t kBlockTiles = kJointBlock / kLanes;

inline int64_t scratch_bytes(const Inputs& in, bool with_joint) {
  const int64_t length = Tiles::length(Layout(in.classes));
  const int64_t tiles = Tiles::kOwnTiles + 7 + (with_joint ? 2 * kBlockTiles : 0);
  return tiles * length * sizeof(Vec) + (with_joint ? length * length * sizeof(double) : 0) +
         Stream::scratch_bytes(in);
}

// Which of a tile's rows are read as views, and which meet a negative.
struct PairLanes : Lanes {
  LaneSet viewed, opposed;

  FK_INLINE PairLanes(const Inputs& in, Layout layout, Spot at)
      : Lanes(in, layout, at),
        viewed(has_joint(in.kind) && has_negative(in.kind) ? present : counted),
        opposed(has_negative(in.kind) ? counted : 0) {}
};

// Where a full tile of probabilities waits for the second pass: within its rows' own gradients.
FK_INLINE float* kept_tile(const Inputs& in, const View& kept, int64_t row, int64_t head) {
  return static_cast<float*>(kept.data) + (row * in.heads + head * kLanes) * in.classes;
}

}  // namespace fk::cpu::FK_LEVEL
