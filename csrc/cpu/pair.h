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

  PairLanes(const Pair& pair, Layout layout, int64_t row, int64_t end)
      : present(layout.present(row, end)) {
    const auto counts = [&](int64_t each) { return pair.mask[each]; };
    const LaneSet counted = pair.mask ? layout.where(row, present, counts) : present;
    viewed = pair.positive.data && pair.negative.data ? present : counted;
    opposed = pair.negative.data ? counted : 0;
  }
};

inline void read_probabilities(const Pair& pair, const View& view, int64_t row, int64_t head,
                               LaneSet lanes, Tiles& tiles, Vec* tile, Ahead ahead) {
  tiles.read(view, row, head, lanes, tile);
  if (pair.from_logits) softmax(tile, tiles.layout, lanes, ahead);
}

// One view's share of a float32 (2, heads, batch, classes) tensor.
FK_INLINE View wide_view(const Pair& pair, const float* data, int which) {
  const int64_t head_size = pair.batch * pair.classes;
  return {const_cast<float*>(data) + which * pair.heads * head_size, Type::float32, pair.classes,
          head_size, 1};
}

// Where a full tile of probabilities waits for the second pass: within its rows' own gradients.
FK_INLINE float* kept_tile(const Pair& pair, const View& kept, int64_t row, int64_t head) {
  return static_cast<float*>(kept.data) + (row * pair.heads + head * kLanes) * pair.classes;
}

}  // namespace fk::cpu::FK_LEVEL
