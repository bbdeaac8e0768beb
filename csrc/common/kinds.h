// The kinds of kernels, by the names that the losses' declarations give, and what each takes.
#pragma once

#ifdef __CUDACC__
#define FK_INLINE __host__ __device__ __forceinline__
#else
#define FK_INLINE inline __attribute__((always_inline))
#endif

namespace fk {

// `window` is mutual information whose positive is float32 sums of probabilities, and gets no
// gradient. The anchor's gradient may be the positive's memory.
#define FK_KINDS(KIND)        \
  KIND(inverse_cross_entropy) \
  KIND(mutual_information)    \
  KIND(overclustering)        \
  KIND(classification)        \
  KIND(temporal)              \
  KIND(ensemble)              \
  KIND(soft_cross_entropy)    \
  KIND(consistency_mse)       \
  KIND(consistency_kl)        \
  KIND(pseudo_label)          \
  KIND(window)                \
  KIND(ema)

#define FK_ENUMERATOR(name) name,
enum class Kind : int { FK_KINDS(FK_ENUMERATOR) };
#undef FK_ENUMERATOR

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
