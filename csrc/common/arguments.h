// What the kernels are given. fuzzykernels/backends/interface.py says what each field means.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FK_INLINE __host__ __device__ __forceinline__
#else
#define FK_INLINE inline __attribute__((always_inline))
#endif

namespace fk {

using std::int64_t;

enum class Type : int { float32, float16, bfloat16 };

// A (batch, heads, classes) tensor with strides in elements. Null data means "not given".
struct View {
  void* data = nullptr;
  Type type = Type::float32;
  int64_t row_stride = 0, head_stride = 0, class_stride = 0;
};

// A weight: read from memory if it is a tensor, so that a captured graph sees it change.
struct Scalar {
  const float* data;
  double value;
};

struct Pair {
  int64_t batch, heads, classes;
  View anchor, positive, negative;
  const int64_t* labels;
  const bool* mask;
  bool from_logits;
  bool two_views;  // `positive` was given, though in an empty batch its data is null
};

struct Tally {
  double supervised, supervised_count, unsupervised, unsupervised_count;
};

struct PairSums {
  Tally* tallies;
  float* joints;
  float* rows;
  float* probabilities;
};

// The head of what the backward pass keeps. The coupling matrices follow it in memory.
struct Saved {
  float supervised_scale, unsupervised_scale, supervised_weight, unsupervised_weight;
};

struct Finish {
  const Tally* tallies;
  int64_t tally_parts;
  const float* joints;
  int64_t joint_parts, heads, classes;
  Scalar supervised_weight, unsupervised_weight, marginal_weight;
  double log_floor;
  bool average, per_head;
  float *total, *supervised, *unsupervised;
  Saved* saved;
  void* workspace = nullptr;
};

// The gradient of one term: a scalar, or a value a row or head.
struct Seed {
  const float* data = nullptr;
  int64_t row_stride = 0, head_stride = 0;
};

struct Upstream {
  const Saved* saved;
  const float* total;
  Seed supervised, unsupervised;
  float scale;
};

struct PairGradients {
  const float* pulls;
  View anchor, positive, negative;
};

struct Temporal {
  int64_t batch, classes;
  View logits;
  const int64_t* labels;
  View targets;
  bool are_differences;
};

struct Memory {
  float* averages = nullptr;
  int64_t* counts = nullptr;
  const int64_t* samples = nullptr;
  int64_t size = 0;
  double momentum = 0;
  bool of_logits = false;
  void* workspace = nullptr;
};

struct TemporalSums {
  Tally* tallies;
  float* differences;
  bool update;
};

struct Ema {
  int64_t rows, columns;
  View first, second, first_out, second_out;
  double momentum;
  const int64_t* steps;
  int64_t step;
  bool backward;
};

// How many partial sums a pass over the rows writes.
struct Parts {
  int64_t tallies, joints;
};

}  // namespace fk
