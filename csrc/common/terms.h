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

// What turns a sum into a term. In float32, so that a pass over the rows can find the same bits.
FK_INLINE float scale_of(bool average, float count) { return average && count > 0 ? 1 / count : 1; }

// Mutual information arrives in the tally too, summed over heads and with their count.
FK_INLINE void write_terms(const Finish& finish, const Tally& tally) {
  const auto term = [&](double sum, double count) {
    return finish.average && count > 0 ? sum / count : sum;
  };
  const double supervised = term(tally.supervised, tally.supervised_count);
  const double unsupervised = term(tally.unsupervised, tally.unsupervised_count);
  const double supervised_weight = value_of(finish.supervised_weight);
  const double unsupervised_weight = value_of(finish.unsupervised_weight);
  if (finish.total) {
    *finish.total = float(supervised_weight * supervised + unsupervised_weight * unsupervised);
  }
  if (finish.supervised) *finish.supervised = float(supervised);
  if (finish.unsupervised && !finish.per_head) *finish.unsupervised = float(unsupervised);
  *finish.saved = {scale_of(finish.average, float(tally.supervised_count)),
                   scale_of(finish.average, float(tally.unsupervised_count)),
                   float(supervised_weight), float(unsupervised_weight)};
}

FK_INLINE float value_at(const GradOutput& given, int64_t row, int64_t head) {
  return given.data ? given.data[row * given.row_stride + head * given.head_stride] : 0.0f;
}

// The derivative of the result by one row's supervised loss.
FK_INLINE float supervised_coefficient(const GradOutputs& given, int64_t row, int64_t head) {
  const float through_total = given.total ? *given.total * given.saved->supervised_weight : 0.0f;
  return (through_total + value_at(given.supervised, row, head)) *
         (given.saved->supervised_scale * given.scale);
}

// The derivative of the result by one head's information loss, or by one squared difference.
FK_INLINE float unsupervised_coefficient(const GradOutputs& given, int64_t head) {
  const float through_total = given.total ? *given.total * given.saved->unsupervised_weight : 0.0f;
  return (through_total + value_at(given.unsupervised, 0, head)) *
         (given.saved->unsupervised_scale * given.scale);
}

// 1 − α^t, without cancellation when α is near 1.
FK_INLINE double ema_bias(double momentum, int64_t step) {
  return momentum > 0 ? -expm1(double(step) * log(momentum)) : 1.0;
}

}  // namespace fk
