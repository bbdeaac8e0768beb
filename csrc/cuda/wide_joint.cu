// The passes over the rows of a loss whose joint goes to BLAS. The first writes the probabilities
// for the products, and the second reads them back.
#include "cuda/pair.cuh"

namespace fk::cuda {
namespace {

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    wide_sums(const Inputs in, const Sums out, const RowPlan plan) {
  const Classes<kSlots> classes(plan);
  Tally tally{};
  Tile::for_each(plan, in, kViews, [&](const Tile& tile) {
    const PairRow<kSlots> row(in, classes, tile, in.anchor, in.positive);
    tile.await();
    row.sum(tally, [&](Buffer view, const Row<kSlots>& p) {
      tile.store(classes, p, in.probabilities(out.intermediate, view), view);
    });
  });
  write_tally(tally, kRowThreads, out.tallies);
}

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    wide_gradients(const Inputs in, const Backward call, const RowPlan plan) {
  const Classes<kSlots> classes(plan);
  Tile::for_each(plan, in, kViews, [&](const Tile& tile) {
    const PairRow<kSlots> row(in, classes, tile, in.probabilities(call.intermediate, kAnchor),
                              in.probabilities(call.intermediate, kPositive));
    Row<kSlots> by_supervised{};
    if (has_negative(in.kind)) {
      tile.await();
      by_supervised = row.differentiate_negative(
          call, row.mean(row.probabilities(kAnchor, false), row.probabilities(kPositive, false)));
    }
    // The products take turns in the negative's buffer: five rows of 4,096 classes would not fit.
    const auto differentiate = [&](Buffer view) {
      if (!call.grad_probs[view]) return;
      classes.group.sync();
      const Staged product = tile.load(in.contiguous(call.grad_probs[view]), kNegative);
      tile.await();
      row.differentiate_view(call, view, row.probabilities(view, false),
                             classes.read(product, tile.is_present), by_supervised);
    };
    differentiate(kAnchor);
    differentiate(kPositive);
  });
}

}  // namespace

Grid wide_grid(const Inputs& in) {
  return CoarseSlots::plan(in.classes).grid(in.batch * in.heads, kViews);
}

void sum_wide(Place place, const Inputs& in, const Sums& out) {
  const RowPlan plan = CoarseSlots::plan(in.classes);
  CoarseSlots::with(plan, [&](auto slots) {
    launch(place, wide_grid(in), wide_sums<decltype(slots)::value>, in, out, plan);
  });
}

void differentiate_wide(Place place, const Inputs& in, const Backward& call) {
  const RowPlan plan = CoarseSlots::plan(in.classes);
  CoarseSlots::with(plan, [&](auto slots) {
    launch(place, wide_grid(in), wide_gradients<decltype(slots)::value>, in, call, plan);
  });
}

}  // namespace fk::cuda
