// The k×k step in sweeps over a head's rows, as loops that the compiler vectorises.
#pragma once

#include "common/information.h"
#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace fk::cpu::FK_LEVEL {

// ln x for normal positive x, to 1e-12. The C library's does not vectorise.
FK_INLINE double log_double(double x) {
  const uint64_t bits = bit_cast<uint64_t>(x);
  const uint64_t biased = (bits + (0x3ff0000000000000u - 0x3fe6a09e667f3bcdu)) >> 52;
  const double n = bit_cast<double>(biased | 0x4330000000000000u) - (0x1p52 + 1023);
  const double m = bit_cast<double>(bits - ((biased - 1023) << 52));
  const double z = (m - 1) / (m + 1), z2 = z * z, z4 = z2 * z2;
  const double series = (2.0 / 3 + z2 * (2.0 / 5)) +
                        z4 * ((2.0 / 7 + z2 * (2.0 / 9)) + z4 * (2.0 / 11 + z2 * (2.0 / 13)));
  return n * 0.6931471805599453 + z * (2 + z2 * series);
}

// Adds up some rows of a head's partial joints, into `summed`.
inline void add_parts(const Information& head, Span rows) {
  constexpr int64_t kRun = 512;
  const int64_t end = rows.end * head.classes;
  for (int64_t begin = rows.begin * head.classes; begin < end; begin += kRun) {
    const int64_t count = smaller(kRun, end - begin);
    double sums[kRun];
    for (int64_t n = 0; n < count; ++n) sums[n] = 0;
    for (int64_t part = 0; part < head.parts; ++part) {
      const float* joint = head.joint + part * head.part_stride + begin;
      for (int64_t n = 0; n < count; ++n) sums[n] += joint[n];
    }
    for (int64_t n = 0; n < count; ++n) head.summed[begin + n] = float(sums[n]);
  }
}

// entries = J + Jᵀ, and each row's sum. Jᵀ is read in squares, whose cache lines serve every row.
inline void symmetrise(const Information& head, Span rows) {
  constexpr int64_t kSide = 16;
  const int64_t k = head.classes;
  const float* joint = head.parts == 1 ? head.joint : head.summed;
  for (int64_t n = rows.begin * k; n < rows.end * k; ++n) head.entries[n] = joint[n];
  for (int64_t first = 0; first < k; first += kSide) {
    const int64_t last = smaller(first + kSide, k);
    for (int64_t j = last; j < smaller(last + kSide, k); ++j) {
      for (int64_t i = rows.begin; i < rows.end; i += kSide) __builtin_prefetch(joint + j * k + i);
      __builtin_prefetch(joint + j * k + rows.end - 1);
    }
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      double* __restrict entries = head.entries + i * k;
      const float* column = joint + first * k + i;
      if (last - first == kSide) {
        for (int j = 0; j < kSide; ++j) entries[first + j] += column[j * k];
      } else {
        for (int j = 0; j < last - first; ++j) entries[first + j] += column[j * k];
      }
    }
  }
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    double mass = 0;
#pragma omp simd reduction(+ : mass)
    for (int64_t j = 0; j < k; ++j) mass += head.entries[i * k + j];
    head.row_masses[i] = mass;
  }
}

// Leaves dL/dP in `entries`, and finds each row's share of the loss and of Σ P·dL/dP.
inline void row_information(const Information& head, Span rows) {
  const int64_t k = head.classes;
  const double inverse_mass = head.inverse_mass, floor = head.log_floor;
  const double* __restrict log_marginals = head.log_marginals, * __restrict slopes =
                                                                   head.marginal_slopes;
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    double* __restrict entries = head.entries + i * k;
    const double own_log = log_marginals[i], own_slope = slopes[i];
    double loss = 0, mean = 0;
#pragma omp simd reduction(+ : loss, mean)
    for (int64_t j = 0; j < k; ++j) {
      const double p = entries[j] * inverse_mass;
      const double g = (own_log + log_marginals[j]) - log_double(floored(p, floor));
      loss += p * g;
      entries[j] = g + floor_slope(p, floor) - (own_slope + slopes[j]);
      mean += p * entries[j];
    }
    head.row_losses[i] = loss;
    head.row_slopes[i] = mean;
  }
}

inline void couple(const Information& head, Span rows) {
  const double mean = head.mean_slope, scale = 2 * head.inverse_mass;
  for (int64_t n = rows.begin * head.classes; n < rows.end * head.classes; ++n) {
    head.coupling[n] = float((head.entries[n] - mean) * scale);
  }
}

}  // namespace fk::cpu::FK_LEVEL
