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
#define FK_KINDS(KIND)          \
  KIND(inverse_cross_entropy)   \
  KIND(mutual_information)      \
  KIND(overclustering)          \
  KIND(classification)          \
  KIND(temporal)                \
  KIND(ensemble)                \
  KIND(soft_cross_entropy)      \
  KIND(consistency_mse)         \
  KIND(consistency_kl)          \
  KIND(pseudo_label)            \
  KIND(distillation)            \
  KIND(cross_entropy)           \
  KIND(upsampled_cross_entropy) \
  KIND(top_class)               \
  KIND(upsampled_top_class)     \
  KIND(window)                  \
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
         kind == Kind::pseudo_label || kind == Kind::distillation;
}

// Whether its rows are the pixels of a larger image than its anchor.
FK_INLINE constexpr bool is_upsampled(Kind kind) {
  return kind == Kind::upsampled_cross_entropy || kind == Kind::upsampled_top_class;
}

// Whether its one term compares the anchor with a distribution: given, a teacher's or a label's.
FK_INLINE constexpr bool is_divergence(Kind kind) {
  return kind == Kind::soft_cross_entropy || has_teacher(kind) || kind == Kind::cross_entropy ||
         kind == Kind::upsampled_cross_entropy;
}

// Whether it takes a negative view, and so has inverse cross-entropy.
FK_INLINE constexpr bool has_negative(Kind kind) {
  return kind == Kind::inverse_cross_entropy || kind == Kind::overclustering;
}

// Whether it compares its one view with targets, given or stored.
FK_INLINE constexpr bool is_temporal(Kind kind) {
  return kind == Kind::temporal || kind == Kind::ensemble;
}

// Whether the first of its two terms is cross-entropy against labels.
FK_INLINE constexpr bool has_labels(Kind kind) {
  return kind == Kind::classification || is_temporal(kind);
}

// Whether it returns a total and its two terms. The others return one term, with any reduction.
FK_INLINE constexpr bool has_total(Kind kind) {
  return kind == Kind::overclustering || has_labels(kind);
}

}  // namespace fk
