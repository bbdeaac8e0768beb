// The moving average with its bias correction, and its gradient. It is elementwise, so a thread
// takes runs of four columns straight from memory, each as one vector if it is dense and aligned.
#include "common/terms.h"
#include "cuda/elements.cuh"

namespace fk::cuda {
namespace {

constexpr int kThreads = 256, kRun = 4, kRuns = 2;

// 1 / (1 − α^t), and NaN for a count below 1.
FK_INLINE float correction_at(double momentum, int64_t step) {
  return step < 1 ? NAN : float(1 / ema_bias(momentum, step));
}

struct Factors {
  float kept, added, correction;
};

template <class Bits>
struct alignas(kRun * sizeof(Bits)) Vector {
  Bits at[kRun];
};

// The columns of a row from `first` on, of which `count` exist.
struct Columns {
  int64_t row, first;
  int count;

  template <class Bits>
  FK_DEVICE Bits* start(const View& view) const {
    return static_cast<Bits*>(view.data) + (row * view.row_stride + first * view.class_stride);
  }

  template <class Bits>
  FK_DEVICE bool is_vector(const View& view, const Bits* address) const {
    return count == kRun && view.class_stride == 1 &&
           reinterpret_cast<uintptr_t>(address) % sizeof(Vector<Bits>) == 0;
  }

  FK_DEVICE Vector<float> read(const View& view) const {
    Vector<float> values{};
    if (!view.data) return values;
    with_type(view.type, [&](auto element) {
      using Bits = typename decltype(element)::Bits;
      const Bits* from = start<Bits>(view);
      Vector<Bits> bits{};
      if (is_vector(view, from)) {
        bits = *reinterpret_cast<const Vector<Bits>*>(from);
      } else {
#pragma unroll
        for (int n = 0; n < kRun; ++n) {
          if (n < count) bits.at[n] = from[n * view.class_stride];
        }
      }
#pragma unroll
      for (int n = 0; n < kRun; ++n) values.at[n] = element.widen(bits.at[n]);
    });
    return values;
  }

  FK_DEVICE void write(const Vector<float>& values, const View& view) const {
    if (!view.data) return;
    with_type(view.type, [&](auto element) {
      using Bits = typename decltype(element)::Bits;
      Bits* to = start<Bits>(view);
      Vector<Bits> bits;
#pragma unroll
      for (int n = 0; n < kRun; ++n) bits.at[n] = element.narrow(values.at[n]);
      if (is_vector(view, to)) {
        *reinterpret_cast<Vector<Bits>*>(to) = bits;
      } else {
#pragma unroll
        for (int n = 0; n < kRun; ++n) {
          if (n < count) to[n * view.class_stride] = bits.at[n];
        }
      }
    });
  }
};

// A long row is cut into `pieces`, each for 2^log_lanes adjacent threads.
__global__ void __launch_bounds__(kThreads)
    ema_pieces(const Ema in, Factors factors, int log_lanes, int64_t pieces) {
  const int64_t item = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> log_lanes;
  if (item >= in.rows * pieces) return;
  const int64_t row = in.rows == 1 ? 0 : item / pieces, piece = item - row * pieces;
  const int lane = int(threadIdx.x) & ((1 << log_lanes) - 1);
  Columns columns[kRuns];
  Vector<float> x[kRuns], y[kRuns];
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    const int64_t first = (((piece * kRuns + run) << log_lanes) + lane) * kRun;
    columns[run] = {row, first, int(smaller<int64_t>(in.columns - first, kRun))};
    x[run] = columns[run].read(in.first), y[run] = columns[run].read(in.second);
  }
  const float correction =
      in.steps ? correction_at(in.momentum, in.steps[row]) : factors.correction;
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
#pragma unroll
    for (int n = 0; n < kRun; ++n) {
      float &first = x[run].at[n], &second = y[run].at[n];
      if (in.backward) {
        const float by_ensemble = first + correction * second;
        first = factors.kept * by_ensemble, second = factors.added * by_ensemble;
      } else {
        first = factors.kept * first + factors.added * second, second = correction * first;
      }
    }
    columns[run].write(x[run], in.first_out), columns[run].write(y[run], in.second_out);
  }
}

}  // namespace

void Backend::ema(Place place, const Ema& given) {
  Ema in = given;
  if (in.rows * in.columns == 0) return;
  const auto runs_on = [&](const View& view) {
    return !view.data || view.row_stride == in.columns * view.class_stride;
  };
  // As one long row, every warp moves whole lines of memory. The outputs are always contiguous.
  if (!in.steps && runs_on(in.first) && runs_on(in.second)) {
    in.columns *= in.rows;
    in.rows = 1;
  }
  const Factors factors{float(in.momentum), float(1 - in.momentum),
                        correction_at(in.momentum, in.step)};
  int log_lanes = 0;
  while (1 << log_lanes < kWarp && kRun * kRuns << log_lanes < in.columns) ++log_lanes;
  const int64_t pieces = divide_up(in.columns, kRun * kRuns << log_lanes);
  const Grid grid{divide_up(in.rows * pieces, kThreads >> log_lanes), kThreads};
  launch(place, grid, ema_pieces, in, factors, log_lanes, pieces);
}

}  // namespace fk::cuda
