// Softmax and cross-entropy on a tile, forward and backward.
#pragma once

#include "common/terms.h"
#include "cpu/stream.h"

namespace fk::cpu::FK_LEVEL {

// Kept apart: as one log-sum-exp, a large maximum would swallow the sum's digits.
struct Normaliser {
  Vec max, sum;
};

// It also pads them.
FK_INLINE Vec largest_logit(Vec* tile, Layout layout) {
  const int64_t classes = layout.vectors;
  layout.pad_logits(tile);
  Vec even = tile[0], odd = tile[classes - 1];
#pragma GCC unroll 2
  for (int64_t c = 0; c + 1 < classes; c += 2) {
    even = max(tile[c], even);
    odd = max(tile[c + 1], odd);
  }
  return layout.largest(max(even, odd));
}

// Finds the first class that has a value, as torch's argmax does, in a loop over a tile.
class FirstClass {
 public:
  FK_INLINE FirstClass(Vec wanted, Layout layout)
      : layout_(layout),
        wanted_(wanted),
        left_(int32_t(layout.classes) - __builtin_convertvector(layout.first_classes(), Ints)) {}

  FK_INLINE void see(Vec values) {
    const Ints own = left_ & (values == wanted_);
    most_left_ = own > most_left_ ? own : most_left_;
    left_ -= int32_t(layout_.class_step());
  }

  // The number of classes if there is none.
  FK_INLINE Vec found() const {
    return float(layout_.classes) - layout_.largest(__builtin_convertvector(most_left_, Vec));
  }

 private:
  const Layout layout_;
  const Vec wanted_;
  Ints left_, most_left_{};  // classes, from this one to the end
};

// The derivative of the result by the loss of each lane's row, or 0 without `call`.
template <class RowOf>
FK_INLINE Vec slopes_of(const Backward* call, int64_t head, RowOf row_of) {
  if (!call) return Vec{};
  const GradOutputs& given = call->grad_outputs;
  if (!given.supervised.row_stride) return splat(supervised_coefficient(given, 0, head));
  Vec slopes;
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    slopes[lane] = supervised_coefficient(given, row_of(lane), head);
  }
  return slopes;
}

FK_INLINE Vec slopes_at(const Backward* call, Layout layout, Spot at, LaneSet present) {
  const auto row_of = [=](int lane) { return at.row + smaller(lane, layout.count(present) - 1); };
  return slopes_of(call, at.head, row_of);
}

// Turns logits into probabilities in place. Rows outside `lanes` become 0.
template <class Streams = Ahead>
Normaliser softmax(Vec* tile, Layout layout, LaneSet lanes, Streams ahead = {}) {
  const int64_t classes = layout.vectors;
  const Vec largest = largest_logit(tile, layout);
  const Vec sum = layout.sum([=](int64_t c) {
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
inline void softmax_backward(const Vec* p, Vec* u, Layout layout) {
  const int64_t classes = layout.vectors;
  Vec top_u{};
#pragma GCC unroll 4
  for (int64_t c = 0; c < classes; ++c) top_u = p[c] > 0.5f ? u[c] : top_u;
  top_u = layout.summed(top_u);
  const Vec mean = layout.sum([=](int64_t c) { return p[c] * (u[c] - top_u); });
#pragma GCC unroll 4
  for (int64_t c = 0; c < classes; ++c) u[c] = p[c] * ((u[c] - top_u) - mean);
}

// The labelled rows of a tile.
struct Labels {
  const int64_t* labels = nullptr;
  LaneSet lanes = 0;
  Layout layout;

  FK_INLINE Labels(const Inputs& in, const Lanes& rows, Layout of) : layout(of) {
    if (!in.labels) return;
    labels = in.labels + rows.entry;
    lanes = layout.where(0, rows.counted, [&](int64_t n) { return labels[n] >= 0; });
  }

  // Each row's value at its label.
  Vec pick(const Vec* tile) const {
    Vec picked{};
    if (lanes) for_each([&](int64_t c, int lane) { picked[lane] = tile[c][lane]; });
    return layout.summed(picked);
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
  void add_logit_gradient(const Vec* p, float coefficient, Vec* gradient) const {
    if (!lanes || coefficient == 0) return;
    Ints label = Ints{} - 1, vector{};
    for_each([&](int64_t c, int lane) { label[lane] = int32_t(c); });
    const Vec scale = select(lanes, splat(coefficient));
#pragma GCC unroll 2
    for (int64_t c = 0, end = layout.vectors; c < end; ++c, vector += 1) {
      gradient[c] += scale * (label == vector ? p[c] - 1.0f : p[c]);
    }
  }

  // gradient −= coefficient · onehot / p
  void add_probability_gradient(const Vec* p, float coefficient, Vec* gradient) const {
    if (!lanes || coefficient == 0) return;
    for_each([&](int64_t c, int lane) { gradient[c][lane] -= coefficient / p[c][lane]; });
  }

 private:
  // Calls visit(vector, lane) with the place in the tile of each label.
  template <class Visit>
  FK_INLINE void for_each(Visit visit) const {
    if (layout.one_row) return visit(*labels / kLanes, int(*labels % kLanes));
    for (LaneSet left = lanes; left; left &= left - 1) {
      visit(labels[__builtin_ctz(left)], __builtin_ctz(left));
    }
  }
};

}  // namespace fk::cpu::FK_LEVEL
