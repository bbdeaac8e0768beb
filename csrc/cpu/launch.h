// The CPU backend: checks values, cuts the work into tasks, and runs the kernels on them.
//
// The cuts depend on the shape alone, so results have the same bits on any number of threads.
#pragma once

#include "common/arguments.h"
#include "cpu/kernels.h"

namespace fk::cpu {

struct Backend {
  static constexpr bool on_host = true;
  static constexpr int64_t widest_joint = kWidestJoint, widest_row = 1 << 24;

  static bool serves(Kind) { return true; }

  static Parts parts(const Inputs&, bool with_joint);
  static int64_t forward_workspace(const Inputs&, bool) { return 0; }
  static int64_t finish_workspace(int64_t, int64_t) { return 0; }
  static int64_t update_workspace(const Inputs&) { return 0; }
  static int64_t window_workspace(const Inputs&, int) { return 0; }

  // Whether `forward` can write the gradients too, with no exponential computed twice.
  static bool precomputes(const Inputs& in) {
    return in.anchor.type == Type::float32 && in.from_logits;
  }

  // False if a value looks wrong, which Python is to judge. An ensemble is then as it was.
  static bool forward(int threads, const Inputs&, const Forward&);
  static void sums(int threads, const Inputs&, const Sums&);
  static void finish(int threads, const Finish&);
  static void backward(int threads, const Inputs&, const Backward&);
  static void top_classes(int threads, const Inputs&, const TopClasses&);
  static void ensemble_update(int threads, const Inputs&, void* workspace);
  static void window_sums(int threads, const Inputs&, const Windows&);
  static void ema(int threads, const Ema&);
};

// The sums of a finishing step, with mutual information added. Writes the coupling matrices.
Tally tally_of(int threads, const Finish&);

// The losses that compare views.
namespace pair {
void forward_with_gradients(int threads, const Inputs&, const Forward&);
void sums(int threads, const Inputs&, const Sums&);
void backward(int threads, const Inputs&, const Backward&);
}  // namespace pair

namespace temporal {
bool forward(int threads, const Inputs&, const Forward&);
void sums(int threads, const Inputs&, const Sums&);
void backward(int threads, const Inputs&, const Backward&);
}  // namespace temporal

namespace divergence {
bool forward(int threads, const Inputs&, const Forward&);
void sums(int threads, const Inputs&, const Sums&);
void backward(int threads, const Inputs&, const Backward&);
}  // namespace divergence

void multiply_spectra(int threads, const Spectra&);
void add_shifted_joints(int threads, const Shifted&, const float* own, double* joints);
void pull_shifted(int threads, const Shifted&, const float* couplings, float* out);

// For the trainers, and on the CPU alone.
void conv_pool_relu_forward(int threads, const ConvPoolRelu&, const float* bias, float* out);
void conv_pool_relu_backward(int threads, const ConvPoolRelu&, const ConvPoolReluGradients&);

}  // namespace fk::cpu
