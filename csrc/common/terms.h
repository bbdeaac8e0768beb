// From sums to the three terms of a loss, and from their gradients back to a row's coefficients.
#pragma once

#include <math.h>

#include "common/arguments.h"

namespace fk {

FK_INLINE double value_of(const Scalar& weight) {
  return weight.data ? *weight.data : weight.value;
}

FK_INLINE float* coupling_of(Saved* saved) { return reinterpret_cast<float*>(saved + 1); }
FK_INLINE const float* coupling_of(const Saved* saved) {
  return reinterpret_cast<const float*>(saved + 1);
}

FK_INLINE void add(Tally& sum, const Tally& part) {
  sum.supervised += part.supervised;
  sum.supervised_count += part.supervised_count;
  sum.unsupervised += part.unsupervised;
  sum.unsupervised_count += part.unsupervised_count;
}

// Mutual information arrives in the tally too, summed over heads and with their count.
FK_INLINE void write_terms(const Finish& finish, const Tally& tally) {
  const double supervised_scale =
      finish.average && tally.supervised_count > 0 ? 1 / tally.supervised_count : 1;
  const double unsupervised_scale =
      finish.average && tally.unsupervised_count > 0 ? 1 / tally.unsupervised_count : 1;
  const double supervised = tally.supervised * supervised_scale;
  const double unsupervised = tally.unsupervised * unsupervised_scale;
  const double supervised_weight = value_of(finish.supervised_weight);
  const double unsupervised_weight = value_of(finish.unsupervised_weight);
  if (finish.total) {
    *finish.total = float(supervised_weight * supervised + unsupervised_weight * unsupervised);
  }
  if (finish.supervised) *finish.supervised = float(supervised);
  if (finish.unsupervised && !finish.per_head) *finish.unsupervised = float(unsupervised);
  *finish.saved = {float(supervised_scale), float(unsupervised_scale), float(supervised_weight),
                   float(unsupervised_weight)};
}

FK_INLINE float seed_at(const Seed& seed, int64_t row, int64_t head) {
  return seed.data ? seed.data[row * seed.row_stride + head * seed.head_stride] : 0.0f;
}

// The derivative of the result by one row's supervised loss.
FK_INLINE float supervised_coefficient(const Upstream& up, int64_t row, int64_t head) {
  const float through_total = up.total ? *up.total * up.saved->supervised_weight : 0.0f;
  return (through_total + seed_at(up.supervised, row, head)) *
         (up.saved->supervised_scale * up.scale);
}

// The derivative of the result by one head's information loss, or by one squared difference.
FK_INLINE float unsupervised_coefficient(const Upstream& up, int64_t head) {
  const float through_total = up.total ? *up.total * up.saved->unsupervised_weight : 0.0f;
  return (through_total + seed_at(up.unsupervised, 0, head)) *
         (up.saved->unsupervised_scale * up.scale);
}

// 1 − α^t, without cancellation when α is near 1.
FK_INLINE double ema_bias(double momentum, int64_t step) {
  return momentum > 0 ? -expm1(double(step) * log(momentum)) : 1.0;
}

}  // namespace fk
