// A product of two complex matrices at every frequency, with the frequencies along the lanes.
//
// BLAS would need each frequency's matrices together in memory, and transposing the spectra takes
// several times as long as multiplying them.
#pragma once

#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

template <class Real>
class SpectralProduct {
  typedef Real Values __attribute__((vector_size(sizeof(Vec)), aligned(4), may_alias));
  static constexpr int kReals = sizeof(Vec) / sizeof(Real), kLine = 64 / sizeof(Vec);
  static constexpr int kColumns = kSpectralColumns;
  static constexpr bool kIsFloat = sizeof(Real) == 4;

 public:
  explicit SpectralProduct(const Spectra& of) : of_(of) {
    for (int n = 0; n < kReals; ++n) signs_[n] = (n % 2 == 0) == of.conjugate ? 1 : -1;
  }

  // A cache line of every spectrum at a time. The right matrix's lines are copied side by side.
  void multiply(Span frequencies, void* scratch) const {
    Values* const right = static_cast<Values*>(scratch);
    const int64_t end = 2 * frequencies.end, blocks = (of_.columns + kColumns - 1) / kColumns;
    int64_t at = 2 * frequencies.begin;
    for (; at + kLine * kReals <= end; at += kLine * kReals) {
      for (int64_t block = 0, column = 0; block < blocks; ++block) {
        const int64_t count = (of_.columns - column) / (blocks - block);
        multiply<kColumns>(column, count, at, right);
        column += count;
      }
    }
    for (; at < end; at += 2) {
      for (int64_t n = 0; n < of_.rows * of_.columns; ++n) {
        multiply_one(n / of_.columns, n % of_.columns, at);
      }
    }
  }

 private:
  static FK_INLINE Real* entry(const Spectra::Matrix& of, int64_t row, int64_t column) {
    return static_cast<Real*>(of.data) + 2 * (row * of.row_stride + column * of.column_stride);
  }

  // Each complex number becomes its parts `first` and `second`, of which 0 is the real one.
  template <int first, int second>
  static FK_INLINE Values parts(Values values) {
    const Vec bits = (Vec)values;
    if constexpr (kIsFloat)
      return (Values)shuffle<first, second, first + 2, second + 2>(bits, bits);
    return (Values)shuffle<2 * first, 2 * first + 1, 2 * second, 2 * second + 1>(bits, bits);
  }

  static FK_INLINE Values* line(Real* at) {
    __builtin_prefetch(at + 2 * kLine * kReals, 0, 2);
    return reinterpret_cast<Values*>(at);
  }

  template <int kCount>
  FK_INLINE void multiply(int64_t column, int64_t count, int64_t at, Values* right) const {
    if constexpr (kCount > 1) {
      if (count < kCount) return multiply<kCount - 1>(column, count, at, right);
    }
    const Spectra of = of_;
    for (int64_t term = 0; term < of.terms; ++term) {
      for (int n = 0; n < kCount; ++n) {
        const Values* from = line(entry(of.right, term, column + n) + at);
        for (int v = 0; v < kLine; ++v) right[(v * of.terms + term) * kCount + n] = from[v];
      }
    }
    for (int64_t row = 0; row < of.rows; ++row) {
      const Values* other = right;
      for (int v = 0; v < kLine; ++v) {
        Values of_real[kCount] = {}, of_imaginary[kCount] = {};
        Real* left = entry(of.left, row, 0) + at + v * kReals;
        for (int64_t term = 0; term < of.terms; ++term, left += 2 * of.left.column_stride) {
          const Values both = *line(left), real = parts<0, 0>(both), imaginary = parts<1, 1>(both);
#pragma GCC unroll 5
          for (int n = 0; n < kCount; ++n, ++other) {
            of_real[n] += real * *other, of_imaginary[n] += imaginary * *other;
          }
        }
#pragma GCC unroll 5
        for (int n = 0; n < kCount; ++n) {
          Values* out = line(entry(of.out, row, column + n) + at + v * kReals);
          const Values sum = of_real[n] + signs_ * parts<1, 0>(of_imaginary[n]);
          *out = of.accumulate ? *out + sum : sum;
        }
      }
    }
  }

  void multiply_one(int64_t row, int64_t column, int64_t at) const {
    Real* out = entry(of_.out, row, column) + at;
    if (!of_.accumulate) out[0] = out[1] = 0;
    for (int64_t term = 0; term < of_.terms; ++term) {
      const Real *left = entry(of_.left, row, term) + at,
                 *right = entry(of_.right, term, column) + at;
      out[0] += left[0] * right[0] + signs_[0] * left[1] * right[1];
      out[1] += left[0] * right[1] + signs_[1] * left[1] * right[0];
    }
  }

  const Spectra& of_;
  Values signs_{};
};

inline void multiply_spectra(const Spectra& of, Span frequencies, void* scratch) {
  if (of.is_double) return SpectralProduct<double>(of).multiply(frequencies, scratch);
  SpectralProduct<float>(of).multiply(frequencies, scratch);
}

}  // namespace fk::cpu::FK_LEVEL
