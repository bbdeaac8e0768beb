// The single-threaded kernels of one instruction set. kernels.cpp is compiled once for each.
#pragma once

#include "common/arguments.h"

namespace fk::cpu {

// Rows whose products are summed in float32 registers before they are added in double.
constexpr int64_t kJointBlock = 128;

// The most rows of the joint that are summed at once. A tile has room for that many more classes.
constexpr int kMostJointRows = 10;

constexpr int64_t kWidestJoint = 192;

struct Span {
  int64_t begin, end;
};

struct Task {
  Span rows, heads;
};

// The contiguous float32 gradients of anchor and positive, where they hold that view's
// probabilities from the first pass to the second. No data for a view that is computed again.
struct Kept {
  View views[2];
};

struct CheckedSums {
  Tally tally;
  bool has_negative;  // among the targets or the weights
};

// One head's k×k step. `entries` holds J + Jᵀ, then G. The other arrays have a value a class.
struct Information {
  int64_t classes;
  const float* joint;
  int64_t parts, part_stride;
  double *entries, *row_masses, *log_marginals, *marginal_slopes, *row_losses, *row_slopes;
  double inverse_mass, loss, mean_slope, log_floor;
  float *summed, *coupling;
};

// out (+)= left · right, or with left's conjugate, for complex matrices of contiguous spectra.
struct Spectra {
  struct Matrix {
    void* data;
    int64_t row_stride, column_stride;
  } left, right, out;
  int64_t rows, terms, columns, frequencies;
  bool is_double, conjugate, accumulate;
};

// The columns of that product that are summed at once. Each takes 64 bytes of scratch a term.
constexpr int kSpectralColumns = 5;

// Images whose rows follow each other `pitch` apart, with zeros between and around them, so that a
// shift is an offset. Of a plane's floats, `length` after the `margin` cover the pixels.
struct Shifted {
  const float* partner;
  int64_t images, classes, plane, margin, length, pitch, radius;

  FK_INLINE int64_t side() const { return 2 * radius + 1; }

  // Where the first pixel's partner lies at the first of a row of shifts.
  FK_INLINE const float* partner_at(int64_t image, int64_t c, int64_t down) const {
    return partner + (image * classes + c) * plane + margin + (down - radius) * pitch - radius;
  }
};

// `length` is a multiple of this.
constexpr int64_t kPulledPixels = 96;

// The maps that one pass of a layer's convolution computes.
constexpr int kConvMaps = 16;

// A layer of the study's network. Every array is dense, with its channels or maps last.
struct ConvPoolRelu {
  int64_t batch, height, width;
  int64_t channels;  // 1 or 3 for images, which get no gradient; else kConvMaps
  int64_t maps;      // a multiple of kConvMaps
  int64_t pooled;    // pixels of an output map
  const float* images;
  const float* weights;  // (maps, 3, 3, channels)
  int32_t* winners;      // for each output, where its window's largest value lies
};

struct ConvPoolReluGradients {
  const float* upstream;
  float *by_images, *by_weights, *by_bias;
};

// `scratch` is a thread's own: 64-byte aligned, of scratch_bytes, and holding anything. A
// span of `rows` counts the inputs' entries.
struct Kernels {
  int64_t (*scratch_bytes)(const Inputs&, bool with_joint);
  Tally (*pair_sums)(const Inputs&, const Sums&, const Kept&, Task, float* joint, void* scratch);
  void (*add_parts)(const Information&, Span rows);
  void (*symmetrise)(const Information&, Span rows);
  void (*row_information)(const Information&, Span rows);
  void (*couple)(const Information&, Span rows);
  // The tally is that of inverse cross-entropy. Kept views need 2 · heads · classes more vectors.
  Tally (*pair_gradients)(const Inputs&, const Backward&, const Kept&, Span rows, void* scratch);
  // `updates` says which rows update the ensemble, or is null if none does.
  CheckedSums (*temporal_sums)(const Inputs&, float* differences, const bool* updates,
                               const Backward*, Span rows, void* scratch);
  void (*ensemble_update)(const Inputs&, const bool* updates, Span rows, void* scratch);
  void (*temporal_gradient)(const Inputs&, const Backward&, Span rows, void* scratch);
  double (*labelled_weight)(const Inputs&, Span rows, void* scratch);
  CheckedSums (*divergence_rows)(const Inputs&, float* row_losses, const Backward*, Span rows,
                                 void* scratch);
  double (*label_weight)(const Inputs&, Span entries);
  decltype(divergence_rows) cross_entropy_rows;
  void (*top_classes)(const Inputs&, const TopClasses&, Span rows, void* scratch);
  // A band is some of an image's input rows.
  int64_t (*upsampling_scratch_bytes)(const Inputs&);
  void (*upsampled_cross_entropy)(const Inputs&, const Sums&, const Backward*, int64_t image,
                                  Span band, void* scratch);
  void (*upsampled_top_classes)(const Inputs&, const TopClasses&, int64_t image, Span band,
                                void* scratch);
  void (*write_probabilities)(const Inputs&, float* out, Span rows, void* scratch);
  int64_t (*window_scratch_bytes)(const Windows&);
  void (*sum_windows)(const Windows&, int64_t plane, void* scratch);
  void (*multiply_spectra)(const Spectra&, Span frequencies, void* scratch);
  void (*add_shifted_joints)(const Shifted&, const float* own, double* joints, int64_t task);
  void (*pull_shifted)(const Shifted&, const float* couplings, float* out, int64_t task);
  void (*ema)(const Ema&, Span rows);
  int64_t (*conv_pool_relu_scratch_bytes)(const ConvPoolRelu&);
  // `by_tap` has the weights as (maps / kConvMaps, 3, 3, channels, kConvMaps).
  void (*conv_pool_relu_forward)(const ConvPoolRelu&, const float* by_tap, const float* bias,
                                 float* out, Span images, void* scratch);
  // Adds to the gradients of the weights and the bias.
  void (*conv_pool_relu_backward)(const ConvPoolRelu&, const ConvPoolReluGradients&, Span images,
                                  void* scratch);
};

}  // namespace fk::cpu
