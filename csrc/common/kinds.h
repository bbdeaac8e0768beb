// The kinds of loss and what each takes, as in fuzzykernels/backends/kinds.py.
#pragma once

#ifdef __CUDACC__
#define FK_INLINE __host__ __device__ __forceinline__
#else
#define FK_INLINE inline __attribute__((always_inline))
#endif

namespace fk {

enum class Kind : int {
  inverse_cross_entropy,
  mutual_information,
  joint,  // reaches the kernels as mutual_information
  overclustering,
  classification,
  temporal,
  ensemble,
  soft_cross_entropy,
  consistency_mse,
  consistency_kl,
  pseudo_label,
  window,
};

enum class Reduction : int { mean, sum, none };

// Whether a loss has the joint of its anchor and its positive.
FK_INLINE constexpr bool has_joint(Kind kind) {
  return kind == Kind::mutual_information || kind == Kind::overclustering ||
         kind == Kind::classification || kind == Kind::window;
}

// Whether its positive is a teacher.
FK_INLINE constexpr bool has_teacher(Kind kind) {
  return kind == Kind::consistency_mse || kind == Kind::consistency_kl ||
         kind == Kind::pseudo_label;
}

// Whether its one term compares the anchor with a distribution, given or a teacher's.
FK_INLINE constexpr bool is_divergence(Kind kind) {
  return kind == Kind::soft_cross_entropy || has_teacher(kind);
}

// Whether it takes a negative view, and so has inverse cross-entropy.
FK_INLINE constexpr bool has_negative(Kind kind) {
  return kind == Kind::inverse_cross_entropy || kind == Kind::overclustering;
}

// Whether it compares its one view with targets, given or stored.
FK_INLINE constexpr bool is_temporal(Kind kind) {
  return kind == Kind::temporal || kind == Kind::ensemble;
}

// Whether it takes labels, and so has cross-entropy.
FK_INLINE constexpr bool has_labels(Kind kind) {
  return kind == Kind::classification || is_temporal(kind);
}

// Whether it returns a total and its two terms. The others return one term, with any reduction.
FK_INLINE constexpr bool has_total(Kind kind) {
  return kind == Kind::overclustering || has_labels(kind);
}

}  // namespace fk
