// Softmax and cross-entropy on a tile, forward and backward.
#pragma once

#include "common/terms.h"
#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

// Kept apart: as one log-sum-exp, a large maximum would swallow the sum's digits.
struct Normaliser {
  Vec max, sum;
};

// Turns logits into probabilities in place. Rows outside `lanes` become 0.
inline Normaliser softmax(Vec* tile, int64_t classes, LaneSet lanes, Ahead ahead = {}) {
  Vec even = tile[0], odd = tile[classes - 1];
  for (int64_t c = 0; c + 1 < classes; c += 2) {
    even = max(tile[c], even);
    odd = max(tile[c + 1], odd);
  }
  const Vec largest = max(even, odd);
  const Vec sum = sum_classes(classes, [=](int64_t c) {
    ahead.fetch(c);
    return tile[c] = Math::exp(tile[c] - largest);
  });
  const Vec scale = select(lanes, 1.0f / sum);
#pragma GCC unroll 4
  for (int64_t c = 0; c < classes; ++c) tile[c] *= scale;
  return {largest, sum};
}

// Turns a gradient by probabilities into one by logits, in place: p (u − ⟨p, u⟩).
//
// On a confident row ⟨p, u⟩ nearly equals the top class's u, and their difference would lose its
// digits. Subtracting that u first changes nothing in exact arithmetic and keeps them.
inline void softmax_backward(const Vec* p, Vec* u, int64_t classes, Ahead ahead) {
  Vec top_u{};
#pragma GCC unroll 4
  for (int64_t c = 0; c < classes; ++c) top_u = p[c] > 0.5f ? u[c] : top_u;
  const Vec mean = sum_classes(classes, [=](int64_t c) {
    ahead.fetch(c);
    return p[c] * (u[c] - top_u);
  });
#pragma GCC unroll 4
  for (int64_t c = 0; c < classes; ++c) u[c] = p[c] * ((u[c] - top_u) - mean);
}

// The labelled rows of a tile.
struct Labels {
  const int64_t* labels = nullptr;
  LaneSet lanes = 0;

  Labels(const int64_t* all, int64_t row, LaneSet present) {
    if (!all) return;
    labels = all + row;
    lanes = lanes_where(present, [&](int lane) { return labels[lane] >= 0; });
  }

  // Each row's value at its label.
  Vec pick(const Vec* tile) const {
    Vec picked{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane)) picked[lane] = tile[labels[lane]][lane];
    }
    return picked;
  }

  Vec loss_of_logits(Vec picked, const Normaliser& normaliser) const {
    return select(lanes, (normaliser.max - picked) + Math::log(normaliser.sum));
  }

  Vec loss_of_probabilities(Vec picked) const {
    Vec loss{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane)) loss[lane] = -logf(picked[lane]);
    }
    return loss;
  }

  // gradient += coefficient · (p − onehot)
  void add_logit_gradient(const Vec* p, float coefficient, int64_t classes, Vec* gradient) const {
    if (!lanes || coefficient == 0) return;
    Ints label = Ints{} - 1;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane)) label[lane] = int32_t(labels[lane]);
    }
    const Vec scale = select(lanes, splat(coefficient));
    for (int64_t c = 0; c < classes; ++c) {
      gradient[c] += scale * (label == int32_t(c) ? p[c] - 1.0f : p[c]);
    }
  }

  // gradient −= coefficient · onehot / p
  void add_probability_gradient(const Vec* p, float coefficient, Vec* gradient) const {
    for (int lane = 0; lane < kLanes && coefficient != 0; ++lane) {
      if (has(lanes, lane)) gradient[labels[lane]][lane] -= coefficient / p[labels[lane]][lane];
    }
  }
};

}  // namespace fk::cpu::FK_LEVEL
