// The moving average with its bias correction, and its gradient. Elementwise, so a long row is
// cut into pieces, each of which a group holds.
#include "common/terms.h"
#include "cuda/row.cuh"

namespace fk::cuda {
namespace {

constexpr int kSlots = RowPlan::kSlots;

// 1 / (1 − α^t), and NaN for a count below 1.
FK_INLINE float correction_at(double momentum, int64_t step) {
  return step < 1 ? NAN : float(1 / ema_bias(momentum, step));
}

struct Factors {
  float kept, added, correction;
};

__global__ void __launch_bounds__(kThreads) ema_pieces(Ema in, Factors factors, int width) {
  const Group group(width, nullptr);
  const int64_t length = width * kSlots, pieces = divide_up(in.columns, length);
  group.for_items(in.rows * pieces, [&](int64_t item, bool is_present) {
    if (!is_present) return;
    const int64_t row = item / pieces, first = item % pieces * length, left = in.columns - first;
    const Classes<kSlots> columns(group, left < length ? left : length);
    const auto offset = [&](const View& view) {
      return offset_of(view, row) + first * view.class_stride;
    };
    Row<kSlots> x = columns.read(in.first, offset(in.first), in.first.data);
    Row<kSlots> y = columns.read(in.second, offset(in.second), in.second.data);
    const float correction =
        in.steps ? correction_at(in.momentum, in.steps[row]) : factors.correction;
    columns.each([&](int slot) {
      if (in.backward) {
        const float by_ensemble = x[slot] + correction * y[slot];
        x[slot] = factors.kept * by_ensemble;
        y[slot] = factors.added * by_ensemble;
      } else {
        x[slot] = factors.kept * x[slot] + factors.added * y[slot];
        y[slot] = correction * x[slot];
      }
    });
    columns.write(x, in.first_out, offset(in.first_out), true);
    columns.write(y, in.second_out, offset(in.second_out), true);
  });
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
  const RowPlan plan(in.columns);
  const int64_t pieces = in.rows * divide_up(in.columns, plan.width * kSlots);
  launch(place, plan.blocks(pieces), ema_pieces, in, factors, plan.width);
}

}  // namespace fk::cuda
