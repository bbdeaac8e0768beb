// The passes over the rows of a loss whose products go to torch. The first writes the probabilities
// for the products, and the second reads them back.
#include "cuda/pair.cuh"

namespace fk::cuda {
namespace {

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    wide_sums(const Inputs in, const PairOperands views, Tally* tallies, const RowPlan plan) {
  Tally tally{};
  Tile<kSlots>::for_each(plan, in, kViews, [&](const Tile<kSlots>& tile) {
    const PairRow<kSlots> row(in, views, tile);
    tile.await();
    row.sum(tally,
            [&](Buffer view, const Row<kSlots>& p) { tile.store(p, views.out[view], view); });
  });
  add_tallies(tally, kRowThreads, tallies + blockIdx.x);
}

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    wide_gradients(const Inputs in, const PairOperands views, const Both<Operand> grad_probs,
                   const GradOutputs grad_outputs, const RowPlan plan) {
  const int64_t first = int64_t{blockIdx.x} * (kRowThreads >> plan.log_lanes);
  const Tile<kSlots> tile(plan, in, kViews, first);
  const Classes<kSlots>& classes = tile.classes;
  const PairRow<kSlots> row(in, views, tile);
  const Coefficients given = coefficients_of(grad_outputs, tile.is_present() ? tile.head : 0);
  Row<kSlots> by_supervised{};
  if (has_negative(in.kind)) {
    tile.await();
    by_supervised = row.differentiate_negative(
        given, row.mean(row.probabilities(kAnchor, false), row.probabilities(kPositive, false)));
  }
  // The products take turns in the negative's buffer: five rows of 4,096 classes would not fit.
  const auto differentiate = [&](Buffer view, const Operand& products) {
    if (!products.data) return;
    classes.group.sync();
    const Located product = tile.load(products, kNegative);
    tile.await();
    row.differentiate_view(given, view, row.probabilities(view, false),
                           classes.read(product, tile.is_present()), by_supervised);
  };
  differentiate(kAnchor, grad_probs.first);
  differentiate(kPositive, grad_probs.second);
}

}  // namespace

Grid wide_grid(const Inputs& in) { return CoarseSlots::plan(in).grid(kViews); }

void sum_wide(Place place, const Inputs& in, const Sums& out) {
  const RowPlan plan = CoarseSlots::plan(in);
  const Gradients written{in.probabilities(out.intermediate, kAnchor),
                          in.probabilities(out.intermediate, kPositive),
                          {}};
  const PairOperands views(in, written, plan, heads_in_turn(in));
  CoarseSlots::with(plan, [&](auto slots) {
    launch(place, wide_grid(in), wide_sums<decltype(slots)::value>, in, views, out.tallies, plan);
  });
}

void differentiate_wide(Place place, const Inputs& given, const Backward& call) {
  Inputs in = given;
  in.anchor = in.probabilities(call.intermediate, kAnchor);
  in.positive = in.probabilities(call.intermediate, kPositive);
  const RowPlan plan = CoarseSlots::plan(in);
  const PairOperands views(in, call.gradients, plan, heads_in_turn(in));
  Grid grid = wide_grid(in);
  grid.blocks = divide_up(plan.items, kRowThreads / plan.lanes);
  const Both<Operand> grad_probs{
      {in.contiguous(call.grad_probs[kAnchor]), plan, heads_in_turn(in)},
      {in.contiguous(call.grad_probs[kPositive]), plan, heads_in_turn(in)}};
  CoarseSlots::with(plan, [&](auto slots) {
    launch(place, grid, wide_gradients<decltype(slots)::value>, in, views, grad_probs,
           call.grad_outputs, plan);
  });
}

}  // namespace fk::cuda
