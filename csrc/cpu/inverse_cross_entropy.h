// Inverse cross-entropy on a tile. The loss is linear in p, so two views share one pass as their
// mean.
#pragma once

#include "common/complement.h"
#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

// The probabilities that weigh −ln(1 − q): one view's, or the mean of two.
struct OneView {
  const Vec* p;
  FK_INLINE Vec operator[](int64_t c) const { return p[c]; }
};

struct TwoViews {
  const Vec *first, *second;
  FK_INLINE Vec operator[](int64_t c) const { return 0.5f * (first[c] + second[c]); }
};

// Inlined into its long callers, this loop would keep `second` in memory and take twice as long.
__attribute__((noinline)) inline Complement<Math> top_two(const Vec* logits, Layout layout) {
  Vec first = splat(-INFINITY), second = first;
#pragma GCC unroll 4
  for (int64_t c = 0; c < layout.vectors; ++c) {
    second = max(min(logits[c], first), second);
    first = max(logits[c], first);
  }
  if (!layout.one_row) return {first, second};
  const Vec largest = layout.largest(first);
  const LaneSet leaders =
      lanes_where(kAllLanes, [&](int lane) { return first[lane] == largest[0]; });
  // One lane that holds the largest gives its second; the others give their first.
  return {largest, layout.largest(select(leaders & -leaders, second, first))};
}

// Fills `exps` with e_c, which is 0 for the top class.
FK_INLINE Complement<Math> complement_of(Vec* logits, Vec* exps, Layout layout, Ahead ahead) {
  layout.pad_logits(logits);
  Complement<Math> row = top_two(logits, layout);
  row.set_rest_sum(layout.sum([=](int64_t c) {
    ahead.fetch(c);
    return exps[c] = row.rest_exp(logits[c]);
  }));
  return row;
}

template <class Views>
Vec inverse_cross_entropy(Views p, Vec* negative, Vec* exps, Layout layout, bool from_logits,
                          Ahead ahead) {
  if (!from_logits) {
    return layout.sum(
        [=](int64_t c) { return p[c] * given_complement_loss<Math>(p[c], negative[c]); });
  }
  const auto row = complement_of(negative, exps, layout, ahead);
  Vec top_p{};
  const Vec rest = layout.sum([&](int64_t c) {
    top_p += row.is_top(negative[c]) ? p[c] : Vec{};
    return p[c] * small_complement_loss(exps[c] * row.rest_scale);
  });
  top_p = layout.summed(top_p);
  return rest + top_p * row.counted_top_loss(top_p);
}

// Overwrites `negative` with its gradient, and `by_p` with the gradient by p. Both are times
// `coefficient`, and 0 outside `lanes`. Returns the loss, which costs one more product a class.
template <class Views>
Vec inverse_cross_entropy_backward(Views p, Vec* negative, Vec* by_p, Vec* spare, Layout layout,
                                   bool from_logits, LaneSet lanes, Vec coefficient, Ahead ahead,
                                   Ahead output, Ahead other_output) {
  const Ints counted = select(lanes, splat(1.0f)) > 0.0f;
  if (!from_logits) {
    return layout.sum([=](int64_t c) {
      const Vec loss = given_complement_loss<Math>(p[c], negative[c]);
      by_p[c] = counted ? coefficient * loss : Vec{};
      negative[c] = counted ? coefficient * given_complement_slope(p[c], negative[c]) : Vec{};
      return p[c] * loss;
    });
  }
  Vec *exps = by_p, *w = spare;
  const auto row = complement_of(negative, exps, layout, ahead);
  Vec top_p{};
  const Vec w_sum = layout.sum([&](int64_t c) {
    output.fetch(c);
    const Vec q = exps[c] * row.rest_scale;
    top_p += row.is_top(negative[c]) ? p[c] : Vec{};
    return w[c] = p[c] * q / (1.0f - q);
  });
  top_p = layout.summed(top_p);
  const Vec slope = row.rest_slope(top_p, w_sum), top_gradient = row.top_gradient(top_p, w_sum);
  const Vec top_loss = row.counted_top_loss(top_p);
  const Vec rest = layout.sum([=](int64_t c) {
    other_output.fetch(c);
    const auto is_top = row.is_top(negative[c]);
    const Vec e = exps[c], loss = small_complement_loss(e * row.rest_scale);
    negative[c] = counted ? coefficient * (is_top ? top_gradient : w[c] - e * slope) : Vec{};
    by_p[c] = coefficient * (is_top ? top_loss : loss);
    return p[c] * loss;
  });
  return rest + top_p * top_loss;
}

}  // namespace fk::cpu::FK_LEVEL
