// The CUDA backend's entry points. Each queues kernels on the given stream and returns at once.
#pragma once

#include <stdexcept>
#include <string>

#include "common/arguments.h"

namespace fk::cuda {

struct LaunchError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Place {
  int device;
  void* stream;
};

struct Backend {
  static constexpr bool on_host = false;
  static constexpr int64_t widest_joint = 128, widest_row = 4096;

  // Why the kernels cannot run on a device, or nothing if they can.
  static std::string problem(int device);

  // Upsampling is left to Triton.
  static bool serves(Kind kind) { return !is_upsampled(kind); }

  static Parts parts(const Inputs&, bool with_joint);
  // In bytes. `forward` finds its workspace in its Finish.
  static int64_t forward_workspace(const Inputs&, bool update);
  static int64_t finish_workspace(int64_t heads, int64_t classes);
  static int64_t update_workspace(const Inputs&);
  static int64_t window_workspace(const Inputs&, int radius);

  // Whether `forward` can write the gradients too. A joint's need the whole batch first, and
  // float16's would underflow before a GradScaler has scaled them.
  static bool precomputes(const Inputs& in) {
    return !has_joint(in.kind) && in.anchor.type != Type::float16;
  }

  static bool forward(Place, const Inputs&, const Forward&);
  static void sums(Place, const Inputs&, const Sums&);
  static void finish(Place, const Finish&);
  static void backward(Place, const Inputs&, const Backward&);
  static void top_classes(Place, const Inputs&, const TopClasses&);
  static void ensemble_update(Place, const Inputs&, void* workspace);
  static void window_sums(Place, const Inputs&, const Windows&);
  static void ema(Place, const Ema&);
};

}  // namespace fk::cuda
