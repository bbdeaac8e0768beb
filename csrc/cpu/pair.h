// What the two passes over the rows share, in every loss that compares views.
#pragma once

#include "cpu/inverse_cross_entropy.h"
#include "cpu/joint.h"
#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

constexpr int64_t kBlockTiles = kJointBlock / kLanes;

inline int64_t scratch_bytes(int64_t classes, bool with_joint) {
  const int64_t length = Tiles::length(Layout(classes));
  const int64_t tiles = Tiles::kOwnTiles + 7 + (with_joint ? 2 * kBlockTiles : 0);
  return tiles * length * sizeof(Vec) + (with_joint ? length * length * sizeof(double) : 0);
}

// Which of a tile's rows exist, are read as views, and meet a negative.
struct PairLanes {
  LaneSet present, viewed, opposed;

  PairLanes(const Inputs& in, Layout layout, int64_t row, int64_t end)
      : present(layout.present(row, end)) {
    const auto counts = [&](int64_t each) { return in.mask[each]; };
    const LaneSet counted = in.mask ? layout.where(row, present, counts) : present;
    viewed = has_joint(in.kind) && has_negative(in.kind) ? present : counted;
    opposed = has_negative(in.kind) ? counted : 0;
  }
};

inline void read_probabilities(const Inputs& in, const View& view, int64_t row, int64_t head,
                               LaneSet lanes, Tiles& tiles, Vec* tile, Ahead ahead) {
  tiles.read(view, row, head, lanes, tile);
  if (in.from_logits) softmax(tile, tiles.layout, lanes, ahead);
}

// Where a full tile of probabilities waits for the second pass: within its rows' own gradients.
FK_INLINE float* kept_tile(const Inputs& in, const View& kept, int64_t row, int64_t head) {
  return static_cast<float*>(kept.data) + (row * in.heads + head * kLanes) * in.classes;
}

}  // namespace fk::cpu::FK_LEVEL
