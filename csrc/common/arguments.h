// What the kernels are given. fuzzykernels/backends/interface.py says what each field means.
#pragma once

#include <cstdint>

#include "common/kinds.h"

namespace fk {

using std::int64_t;

enum class Type : int { float32, float16, bfloat16 };

// A (batch, heads, classes) tensor with strides in elements.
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

// A temperature or a threshold, which may be a tensor too.
struct Setting {
  const float* data = nullptr;
  float value = 1, inverse = 1;

  FK_INLINE float get() const { return data ? *data : value; }
};

// An ensemble's state, and the samples of it that a batch holds.
struct Ensemble {
  float* averages = nullptr;
  int64_t* counts = nullptr;
  const int64_t* index = nullptr;
  int64_t samples = 0;
  double momentum = 0;
  bool of_logits = false;
};

// An anchor of small images. Its `row_stride` goes along a line, and `line_stride` to the next.
struct Upsampling {
  int64_t height, width, line_stride, out_height, out_width;
  bool align_corners;
};

// The kind says which of these are given. The mask and the weights are null if there are none.
struct Inputs {
  Kind kind;
  bool from_logits;
  bool planes;  // A row is a position, and a head an image.
  int64_t batch, heads, classes;
  View anchor, positive, negative, targets;
  const int64_t* labels;
  const bool* mask;
  const float *sample_weight, *class_weight, *center;
  Setting temperature, student_temperature, threshold;
  float smoothing;
  int64_t ignore_index;
  Ensemble ensemble;
  Upsampling upsampling;

  // The labels, the mask and the sample weights have so many entries, each for so many heads.
  FK_INLINE int64_t entries() const { return planes ? heads * batch : batch; }
  FK_INLINE int64_t joint_heads() const { return planes ? 1 : heads; }

  // Where a row's are, where its loss goes, and which joint it adds to.
  FK_INLINE int64_t entry(int64_t row, int64_t head) const {
    return planes ? head * batch + row : row;
  }
  FK_INLINE int64_t item(int64_t row, int64_t head) const {
    return planes ? head * batch + row : row * heads + head;
  }
  FK_INLINE int64_t joint_of(int64_t head) const { return planes ? 0 : head; }

  FK_INLINE bool counts(int64_t entry) const { return !mask || mask[entry]; }
  FK_INLINE bool is_labelled(int64_t entry) const {
    return counts(entry) && labels[entry] >= 0 && labels[entry] != ignore_index;
  }
  FK_INLINE float weight(int64_t entry) const {
    return !counts(entry) ? 0.0f : sample_weight ? sample_weight[entry] : 1.0f;
  }
  FK_INLINE float weight_of_class(int64_t c) const {
    return class_weight && c < classes ? class_weight[c] : 1.0f;
  }

  FK_INLINE bool has_positive_logits() const { return from_logits && kind != Kind::window; }

  FK_INLINE View contiguous(const void* data, Type type = Type::float32) const {
    if (planes) return {const_cast<void*>(data), type, 1, classes * batch, batch};
    return {const_cast<void*>(data), type, heads * classes, classes, 1};
  }

  // The anchor's (0) or the positive's (1) share of a wide joint's `intermediate`.
  FK_INLINE View probabilities(const float* intermediate, int view) const {
    return contiguous(intermediate + view * batch * heads * classes);
  }
};

struct Tally {
  double supervised, supervised_count, unsupervised, unsupervised_count;
};

// How many partial sums a pass over the rows writes.
struct Parts {
  int64_t tallies, joints;
};

// What a pass over the rows writes. All but the tallies may be null.
struct Sums {
  Tally* tallies;
  float* joints;
  float* rows;
  float* intermediate;
};

// The head of what the backward pass keeps. The coupling matrices follow it in memory.
struct Saved {
  float supervised_scale, unsupervised_scale, supervised_weight, unsupervised_weight;
};

struct Finish {
  const Tally* tallies;
  const float* joints;
  Parts parts;
  int64_t heads, classes;
  Scalar supervised_weight, unsupervised_weight, marginal_weight;
  double log_floor;
  bool average, per_head;
  float *total, *supervised, *unsupervised;
  Saved* saved;
  void* workspace = nullptr;
};

// Contiguous outputs, with null data where no gradient is needed.
struct Gradients {
  View anchor, positive, negative;

  FK_INLINE bool any() const { return anchor.data || positive.data || negative.data; }
};

// A whole forward pass.
struct Forward {
  Sums sums;
  Finish finish;
  bool update;
  Gradients gradients;  // of the first result
};

// The gradient of one term: a scalar, or a value a row or head.
struct GradOutput {
  const float* data = nullptr;
  int64_t row_stride = 0, head_stride = 0;
};

struct GradOutputs {
  const Saved* saved;
  const float* total;
  GradOutput supervised, unsupervised;
  float scale;
};

struct Backward {
  GradOutputs grad_outputs;
  Gradients gradients;
  const float* intermediate = nullptr;
  const float* grad_probs[2] = {};
  bool precomputed = false;
  float* rows = nullptr;
};

// Each row's most probable class, and its probability.
struct TopClasses {
  int64_t* labels;
  float* confidence;
};

// Sums over each pixel's window, in planes of contiguous float32.
struct Windows {
  int64_t height, width;
  int radius;
  float* out;
  void* workspace;
};

struct Ema {
  int64_t rows, columns;
  View first, second, first_out, second_out;
  double momentum;
  const int64_t* steps;
  int64_t step;
  bool backward;
};

}  // namespace fk
