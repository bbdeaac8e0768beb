// The CUDA backend's entry points. Each queues kernels on the given stream and returns at once.
#pragma once

#include <string>

#include "common/arguments.h"

namespace fk::cuda {

struct Place {
  int device;
  void* stream;
};

struct Backend {
  using Where = Place;
  static constexpr bool on_host = false;
  static constexpr int64_t widest_joint = 128;
  static constexpr int64_t most_classes = 4096;

  // Why the kernels cannot run on a device, or nothing if they can.
  static std::string problem(int device);

  static Parts parts(int64_t batch, int64_t heads, int64_t classes, bool with_joint);
  // The sizes of Finish::workspace and Memory::workspace, in words of 8 bytes.
  static int64_t finish_workspace(int64_t heads, int64_t classes);
  static int64_t update_workspace(int64_t batch, int64_t classes, int64_t samples);

  static void pair_sums(Place, const Pair&, const PairSums&);
  static void finish(Place, const Finish&);
  static void pair_gradients(Place, const Pair&, const Upstream&, const PairGradients&);
  static void temporal_sums(Place, const Temporal&, const Memory&, const TemporalSums&);
  static void ensemble_update(Place, const Temporal&, const Memory&);
  static void temporal_gradient(Place, const Temporal&, const Upstream&, const View& out);
  static void ema(Place, const Ema&);
};

}  // namespace fk::cuda
