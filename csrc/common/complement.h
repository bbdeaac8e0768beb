// −ln(1 − q) for q = softmax(b), and its gradient: the row maths of inverse cross-entropy.
//
// Only a class that leads alone can have q > ½, so only that "top" class needs care. The rest are
// measured from the second logit, e_c = exp(b_c − second), and never underflow together. In a
// tie there is no top class, and all belong to the rest.
//
// Math::Real is a float or a vector with a row in each lane.
#pragma once

#include <float.h>

#include "common/arguments.h"

namespace fk {

// −ln(1 − q) for 0 ≤ q ≤ ½: a minimax fit with a relative error of 1.6e-7.
template <class Real>
FK_INLINE Real small_complement_loss(Real q) {
#if defined(__CUDACC__) || defined(FK_EMULATED)
  // Horner's form has the fewest instructions, and the other the shortest chain for a CPU.
  const Real high = ((1.16060936f * q - 1.03615999f) * q + 0.75161159f) * q + 0.0508250818f;
  return q * ((((high * q + 0.269662708f) * q + 0.33212924f) * q + 0.500024617f) * q + 1.0f);
#else
  const Real q2 = q * q;
  const Real low = (0.500024617f + 0.33212924f * q) + q2 * (0.269662708f + 0.0508250818f * q);
  const Real high = (0.75161159f - 1.03615999f * q) + q2 * 1.16060936f;
  return q + q2 * (low + (q2 * q2) * high);
#endif
}

template <class Math>
struct Complement {
  using Real = typename Math::Real;

  Real first, second;  // the two largest logits
  Real shift;          // `second`, kept finite when every other class is −inf
  Real rest_scale;     // q_c = e_c · rest_scale
  Real inverse_rest;   // 1 / Σ e_c, or 0
  Real top_q, top_loss;

  FK_INLINE Complement(Real largest, Real next) : first(largest), second(next) {
    shift = second > -FLT_MAX ? second : Real{} - FLT_MAX;
  }

  FK_INLINE auto is_top(Real logit) const { return logit > second; }

  FK_INLINE Real rest_exp(Real logit) const {
    return is_top(logit) ? Real{} : Math::exp(logit - shift);
  }

  FK_INLINE void set_rest_sum(Real rest) {
    const Real one = Real{} + 1.0f;
    // first − first is NaN for +inf, as softmax is.
    const Real drop = Math::exp(second - first) + (first - first);
    const Real odds_against = drop * rest;
    const Real sum = odds_against + (first > second ? one : Real{});
    top_q = Math::inverse(sum);
    rest_scale = drop * top_q;
    inverse_rest = rest > 0.0f ? Math::inverse(rest) : Real{};
    top_loss = odds_against < 1.0f ? (first - second) + Math::log(sum * Math::inverse(rest))
                                   : small_complement_loss(top_q);
  }

  // The top class's loss as it counts against a probability: 0 · inf is 0 here.
  FK_INLINE Real counted_top_loss(Real top_p) const { return top_p > 0.0f ? top_loss : Real{}; }

  // With w_c = p_c q_c / (1 − q_c) over the rest: dL/db_c = w_c − e_c · rest_slope.
  FK_INLINE Real rest_slope(Real top_p, Real w_sum) const {
    return rest_scale * w_sum + top_p * top_q * inverse_rest;
  }
  FK_INLINE Real top_gradient(Real top_p, Real w_sum) const { return top_q * (top_p - w_sum); }
};

// −ln(1 − q) for a given probability. The one infinite term that p = 0 cancels is dropped.
template <class Math, class Real>
FK_INLINE Real given_complement_loss(Real p, Real q) {
  const Real loss = q <= 0.5f ? small_complement_loss(q) : -Math::log(1.0f - q);
  return p == 0.0f ? (q == 1.0f ? Real{} : loss) : loss;
}

// Its derivative by q, times p.
template <class Real>
FK_INLINE Real given_complement_slope(Real p, Real q) {
  return p == 0.0f ? (q == 1.0f ? Real{} : p * q) : p / (1.0f - q);
}

}  // namespace fk
