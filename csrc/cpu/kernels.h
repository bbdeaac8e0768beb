// The single-threaded kernels of one instruction set. kernels.cpp is compiled once for each.
#pragma once

#include "common/arguments.h"

namespace fk::cpu {

// Rows whose products are summed in float32 registers before they are added in double.
constexpr int64_t kJointBlock = 128;

// A multiple of every instruction set's lanes and register tiles.
constexpr int64_t kPadding = 48;

constexpr int64_t kWidestJoint = 192;

struct Span {
  int64_t begin, end;
};

struct Task {
  Span rows, heads;
};

// One head's k×k step. `entries` holds J + Jᵀ, then G. The other arrays have a value a class.
struct Information {
  int64_t classes;
  const float* joint;
  int64_t parts, part_stride;
  double *entries, *row_masses, *log_marginals, *marginal_slopes, *row_losses, *row_slopes;
  double inverse_mass, loss, mean_slope, log_floor;
  float* coupling;
};

// The maps that one pass of a stage's convolution computes.
constexpr int kStageMaps = 16;

// A stage of the study's network. Every array is dense, with its channels or maps last.
struct Stage {
  int64_t batch, height, width;
  int64_t channels;  // 1 or 3 for images, which get no gradient; else kStageMaps
  int64_t maps;      // a multiple of kStageMaps
  int64_t pooled;    // pixels of an output map
  const float* images;
  const float* weights;  // (maps, 3, 3, channels)
  int32_t* winners;      // for each output, where its window's largest value lies
};

struct StageGradients {
  const float* upstream;
  float *by_images, *by_weights, *by_bias;
};

// `scratch` is a thread's own: 64-byte aligned, of scratch_bytes, and holding anything.
struct Kernels {
  int64_t (*scratch_bytes)(int64_t classes, bool with_joint);
  Tally (*pair_sums)(const Pair&, const PairSums&, Task, float* joint, void* scratch);
  void (*symmetrise)(const Information&, Span rows);
  void (*row_information)(const Information&, Span rows);
  void (*couple)(const Information&, Span rows);
  // The tally is that of inverse cross-entropy, if it is the only term.
  Tally (*pair_gradients)(const Pair&, const Upstream&, const PairGradients&, Span rows,
                          void* scratch);
  // `updates` says which rows update the memory, or is null if none does.
  Tally (*temporal_sums)(const Temporal&, const Memory&, float* differences, const bool* updates,
                         Span rows, void* scratch);
  void (*ensemble_update)(const Temporal&, const Memory&, const bool* updates, Span rows,
                          void* scratch);
  void (*temporal_gradient)(const Temporal&, const Upstream&, const View& out, Span rows,
                            void* scratch);
  void (*ema)(const Ema&, Span rows);
  int64_t (*stage_scratch_bytes)(const Stage&);
  // `by_tap` has the weights as (maps / kStageMaps, 3, 3, channels, kStageMaps).
  void (*stage_forward)(const Stage&, const float* by_tap, const float* bias, float* out,
                        Span images, void* scratch);
  // Adds to the gradients of the weights and the bias.
  void (*stage_backward)(const Stage&, const StageGradients&, Span images, void* scratch);
};

}  // namespace fk::cpu
