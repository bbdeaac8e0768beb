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
};

}  // namespace fk::cpu
