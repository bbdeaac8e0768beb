// The joint of every shift, and its gradient, as plain sums with the pixels along the lanes.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace fk::cpu::FK_LEVEL {

// Calls use<n>(first) over blocks of up to kMost classes.
template <int kMost, class Use>
FK_INLINE void for_class_blocks(int64_t first, int64_t classes, Use& use) {
  for (; first + kMost <= classes; first += kMost) use.template operator()<kMost>(first);
  if constexpr (kMost > 1) for_class_blocks<kMost - 1>(first, classes, use);
}

// A run of one image's pixels, against one class of the partner at one row of shifts.
template <int kShifts>
struct ShiftedProducts {
  const Shifted& in;
  const float *own, *partner;
  int64_t count;
  double* joints;

  template <int kClasses>
  FK_INLINE void operator()(int64_t first) const {
    const int64_t side = in.side(), k = in.classes, stride = in.plane;
    for (int64_t shift = 0; shift < side; shift += kShifts) {
      Vec sums[kClasses][kShifts] = {};
      for (int64_t at = 0; at < count; at += kLanes) {
        Vec p[kClasses];
        for (int i = 0; i < kClasses; ++i) p[i] = load(own + (first + i) * stride + at);
#pragma GCC unroll 8
        for (int s = 0; s < kShifts; ++s) {
          const Vec q = rounded(load(partner + shift + s + at));  // in a register, to load it once
          for (int i = 0; i < kClasses; ++i) sums[i][s] += p[i] * q;
        }
      }
#pragma GCC unroll 32
      for (int n = 0; n < kClasses * kShifts; ++n) {
        const int64_t i = n / kShifts, s = n % kShifts;
        if (shift + s < side) joints[((shift + s) * k + first + i) * k] += sum_lanes(sums[i][s]);
      }
    }
  }
};

// Adds to the joints' column `task % classes` in the row of shifts `task / classes`.
inline void add_shifted_joints(const Shifted& in, const float* own, double* joints, int64_t task) {
  constexpr int64_t kRun = kJointBlock * kLanes;
  const int64_t k = in.classes, down = task / k, column = task % k;
  for (int64_t image = 0; image < in.images; ++image) {
    for (int64_t at = 0; at < in.length; at += kRun) {
      const float* p = own + image * k * in.plane + in.margin + at;
      const float* q = in.partner_at(image, column, down) + at;
      double* const out = joints + down * in.side() * k * k + column;
      const auto add = [&](auto products) { for_class_blocks<3>(0, k, products); };
      const int64_t count = smaller(kRun, in.length - at);
      // As many sums as the registers hold.
      if (kLanes == 16 && in.radius > 1) {
        add(ShiftedProducts<7>{in, p, q, count, out});
      } else {
        add(ShiftedProducts<3>{in, p, q, count, out});
      }
    }
  }
}

struct ShiftedPull {
  static constexpr int kVectors = kLanes == 16 ? 6 : 3;
  static_assert(kPulledPixels % (kVectors * kLanes) == 0);

  const Shifted& in;
  const float* couplings;
  int64_t image, at;
  float* out;

  // Each row of shifts is summed apart, which keeps the sums short.
  template <int kClasses>
  FK_INLINE void operator()(int64_t first) const {
    const int64_t side = in.side(), k = in.classes;
    for (int64_t down = 0; down < side; ++down) {
      Vec sums[kClasses][kVectors] = {};
      for (int64_t j = 0; j < k; ++j) {
        const float* partner = in.partner_at(image, j, down) + at;
        const float* coupling = couplings + (down * side * k + j) * k + first;
        for (int64_t shift = 0; shift < side; ++shift, coupling += k * k) {
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v) {
            const Vec q = rounded(load(partner + shift + v * kLanes));
            for (int i = 0; i < kClasses; ++i) sums[i][v] += coupling[i] * q;
          }
        }
      }
#pragma GCC unroll 32
      for (int n = 0; n < kClasses * kVectors; ++n) {
        const int64_t i = n / kVectors, v = n % kVectors;
        float* const to = out + (image * k + first + i) * in.length + at + v * kLanes;
        store(to, down ? load(to) + sums[i][v] : sums[i][v]);
      }
    }
  }
};

// Writes one run of kPulledPixels in every class: the partner around each, times the couplings.
inline void pull_shifted(const Shifted& in, const float* couplings, float* out, int64_t task) {
  const int64_t runs = in.length / kPulledPixels, start = task % runs * kPulledPixels;
  for (int64_t at = start; at < start + kPulledPixels; at += ShiftedPull::kVectors * kLanes) {
    ShiftedPull pull{in, couplings, task / runs, at, out};
    for_class_blocks<4>(0, in.classes, pull);
  }
}

}  // namespace fk::cpu::FK_LEVEL
