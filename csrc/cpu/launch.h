// The CPU backend: checks values, cuts the work into tasks, and runs the kernels on them.
//
// The cuts depend on the shape alone, so results have the same bits on any number of threads.
#pragma once

#include "common/arguments.h"
#include "cpu/kernels.h"

namespace fk::cpu {

struct Backend {
  using Where = int;  // the number of threads
  static constexpr bool on_host = true;
  static constexpr int64_t widest_joint = kWidestJoint;

  static Parts parts(int64_t batch, int64_t heads, int64_t classes, bool with_joint);
  static void pair_sums(Where, const Pair&, const PairSums&);
  static void finish(Where, const Finish&);
  static void pair_gradients(Where, const Pair&, const Upstream&, const PairGradients&);
  static void temporal_sums(Where, const Temporal&, const Memory&, const TemporalSums&);
  static void ensemble_update(Where, const Temporal&, const Memory&);
  static void temporal_gradient(Where, const Temporal&, const Upstream&, const View& out);
  static void ema(Where, const Ema&);
};

// The sums of a finishing step, with mutual information added. Writes the coupling matrices.
Tally tally_of(int threads, const Finish&);

// A loss and the gradients of its total, with no exponential computed twice. `Finish` reads the
// sums, and the gradients are contiguous float32.
void pair_at_once(int threads, const Pair&, const PairSums&, const Finish&, const PairGradients&);
void temporal_at_once(int threads, const Temporal&, const Memory&, const TemporalSums&,
                      const Finish&, const View& gradient);

// For the trainers, and on the CPU alone.
void stage_forward(int threads, const Stage&, const float* bias, float* out);
void stage_backward(int threads, const Stage&, const StageGradients&);

}  // namespace fk::cpu
