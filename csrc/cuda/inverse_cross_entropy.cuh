// Inverse cross-entropy on a row in registers. `p(slot)` gives the probabilities that weigh it.
#pragma once

#include "common/complement.h"
#include "cuda/row.cuh"

namespace fk::cuda {

// Fills `exps` with e_c, which is 0 for the top class.
template <int kSlots>
FK_DEVICE Complement<Math> complement_of(const Classes<kSlots>& classes, const Row<kSlots>& logits,
                                         Row<kSlots>& exps) {
  float first = -INFINITY, second = -INFINITY;
  classes.each([&](int slot) {
    second = fmaxf(second, fminf(first, logits[slot]));
    first = fmaxf(first, logits[slot]);
  });
  const Group& group = classes.group;
  const float largest = group.max(first);
  // If several threads hold the largest logit, it is the second largest too.
  const bool is_tied = group.sum(first == largest ? 1.0f : 0.0f) > 1;
  const float next = group.max(first == largest && !is_tied ? second : first);
  Complement<Math> row(largest, next);
  row.set_rest_sum(classes.sum([&](int slot) { return exps[slot] = row.rest_exp(logits[slot]); }));
  return row;
}

template <int kSlots, class Weights>
FK_DEVICE float inverse_cross_entropy(const Classes<kSlots>& classes, Weights p,
                                      const Row<kSlots>& negative, bool from_logits) {
  if (!from_logits) {
    return classes.sum(
        [&](int slot) { return p(slot) * given_complement_loss<Math>(p(slot), negative[slot]); });
  }
  Row<kSlots> exps{};
  const auto row = complement_of(classes, negative, exps);
  return classes.sum([&](int slot) {
    return p(slot) * (row.is_top(negative[slot])
                          ? row.counted_top_loss(p(slot))
                          : small_complement_loss(exps[slot] * row.rest_scale));
  });
}

// Overwrites `negative` with its gradient, and calls by_p(slot, gradient) for the gradient by p.
// Both are times `coefficient`, and exactly 0 if that is.
template <int kSlots, class Weights, class Take>
FK_DEVICE void inverse_cross_entropy_backward(const Classes<kSlots>& classes, Weights p,
                                              Row<kSlots>& negative, bool from_logits,
                                              float coefficient, Take by_p) {
  const auto scaled = [=](float slope) { return coefficient == 0 ? 0.0f : coefficient * slope; };
  if (!from_logits) {
    classes.each([&](int slot) {
      by_p(slot, scaled(given_complement_loss<Math>(p(slot), negative[slot])));
      negative[slot] = scaled(given_complement_slope(p(slot), negative[slot]));
    });
    return;
  }
  Row<kSlots> exps{}, w{};
  const auto row = complement_of(classes, negative, exps);
  const float top_p =
      classes.sum([&](int slot) { return row.is_top(negative[slot]) ? p(slot) : 0.0f; });
  const float w_sum = classes.sum([&](int slot) {
    const float q = exps[slot] * row.rest_scale;
    return w[slot] = __fdividef(p(slot) * q, 1 - q);  // q ≤ ½, so the quick division is accurate
  });
  const float pull = row.rest_pull(top_p, w_sum), top_gradient = row.top_gradient(top_p, w_sum);
  classes.each([&](int slot) {
    const bool is_top = row.is_top(negative[slot]);
    by_p(slot, scaled(is_top ? row.counted_top_loss(top_p)
                             : small_complement_loss(exps[slot] * row.rest_scale)));
    negative[slot] = scaled(is_top ? top_gradient : w[slot] - exps[slot] * pull);
  });
}

}  // namespace fk::cuda
