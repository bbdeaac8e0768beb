// Inverse cross-entropy on a row in registers: Σ p · u, with u = −ln(1 − q).
//
// Each function turns the negative's row into u, which is also the gradient by p. If `is_wanted`,
// they first call take(gradient) with the negative's own: times `coefficient`, and 0 if that is.
#pragma once

#include "common/complement.h"
#include "common/half.h"
#include "cuda/row.cuh"

namespace fk::cuda {

// The two largest logits so far, and one more.
FK_DEVICE Both<float> with_logit(Both<float> top, float logit) {
  return {fmaxf(top.first, logit), fmaxf(top.second, fminf(top.first, logit))};
}

// From each thread's two largest.
FK_DEVICE Complement<Math> complement_of(const Group& group, Both<float> own) {
  const auto [first, second] = group.reduce(own, [](Both<float> a, Both<float> b) {
    return Both<float>{fmaxf(a.first, b.first),
                       fmaxf(fminf(a.first, b.first), fmaxf(a.second, b.second))};
  });
  return {first, second};
}

template <int kSlots, class Take>
FK_DEVICE void oppose_logits(const Classes<kSlots>& classes, const Row<kSlots>& p,
                             Row<kSlots>& negative, bool is_wanted, float coefficient, Take take) {
  Both<float> largest{-INFINITY, -INFINITY};
  classes.each([&](int slot) { largest = with_logit(largest, negative[slot]); });
  Complement<Math> row = complement_of(classes.group, largest);
  // The top class's e_c is −0, which marks it without a register for every logit.
  Row<kSlots>& exps = negative;
  const auto is_top = [&](int slot) { return bit_cast<uint32_t>(exps[slot]) == 0x80000000u; };
  Both<float> own{};
  classes.each([&](int slot) {
    const bool leads = row.is_top(negative[slot]);
    const float e = Math::exp(negative[slot] - row.shift);
    exps[slot] = leads ? -0.0f : e;
    own = {own.first + exps[slot], leads ? p[slot] : own.second};
  });
  const Both<float> sums = classes.group.sum(own);
  const float top_p = sums.second;
  row.set_rest_sum(sums.first);
  const float top_loss = row.counted_top_loss(top_p);
  const auto loss = [&](int slot) { return small_complement_loss(exps[slot] * row.rest_scale); };
  if (!is_wanted) {
    return classes.each([&](int slot) {
      const float small = loss(slot);
      negative[slot] = is_top(slot) ? top_loss : small;
    });
  }
  Row<kSlots> gradient;  // At first p / (1 − q).
  const float w_sum = row.rest_scale * classes.sum([&](int slot) {
    return exps[slot] * (gradient[slot] = p[slot] * Math::inverse(1 - exps[slot] * row.rest_scale));
  });
  const float scale = coefficient * row.rest_scale;
  const float slope = coefficient * row.rest_slope(top_p, w_sum);
  const float top = coefficient * row.top_gradient(top_p, w_sum);
  classes.each([&](int slot) {
    const float small = loss(slot), rest = exps[slot] * fmaf(gradient[slot], scale, -slope);
    gradient[slot] = is_top(slot) ? top : rest;
    negative[slot] = is_top(slot) ? top_loss : small;
  });
  classes.clear_unless(coefficient != 0, gradient);
  take(gradient);
}

template <int kSlots, class Take>
FK_DEVICE void oppose(const Classes<kSlots>& classes, const Row<kSlots>& p, Row<kSlots>& negative,
                      bool from_logits, bool is_wanted, float coefficient, Take take) {
  if (from_logits) return oppose_logits(classes, p, negative, is_wanted, coefficient, take);
  if (is_wanted) {
    Row<kSlots> gradient;
    classes.each([&](int slot) {
      gradient[slot] = coefficient * given_complement_slope(p[slot], negative[slot]);
    });
    classes.clear_unless(coefficient != 0, gradient);
    take(gradient);
  }
  classes.each(
      [&](int slot) { negative[slot] = given_complement_loss<Math>(p[slot], negative[slot]); });
}

}  // namespace fk::cuda
