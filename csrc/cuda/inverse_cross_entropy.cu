// Inverse cross-entropy and its gradients.
#include "cuda/inverse_cross_entropy.cuh"
#include "cuda/row_pass.cuh"
#include "cuda/softmax.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {
namespace {

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    inverse_rows(const Inputs in, const RowPass pass, const RowPlan plan) {
  if (pass.is_done(Kind::inverse_cross_entropy)) return;
  const Classes<kSlots> classes(plan);
  const Gradients& out = pass.gradients;
  Tally tally{};
  Tile::for_each(plan, in, RowPass::kBuffers, [&](const Tile& tile) {
    const Staged anchor = tile.load(in.anchor, 0), negative = tile.load(in.negative, 1);
    const bool counts = tile.is_present && (!in.mask || in.mask[tile.row]);
    const float slope = pass.coefficients(in, tile.row, tile.head, tile.is_present).supervised;
    const float coefficient = counts ? slope : 0.0f;
    tile.await();
    Row<kSlots> p = classes.read(anchor, counts, in.from_logits);
    if (in.from_logits) softmax(classes, p, counts);
    Row<kSlots> u = classes.read(negative, counts, in.from_logits);
    oppose(classes, p, u, in.from_logits, out.negative.data, coefficient,
           [&](const Row<kSlots>& gradient) { tile.store(classes, gradient, out.negative, 1); });
    if (pass.is_forward()) {
      const float loss = classes.sum([&](int slot) { return p[slot] * u[slot]; });
      if (tile.is_present && classes.group.lane == 0) {
        add(tally, {loss, double(counts), 0, 0});
        if (pass.sums.rows) pass.sums.rows[tile.item] = loss;
      }
    }
    if (!out.anchor.data) return;
    if (in.from_logits) softmax_backward(classes, p, u);
    classes.each([&](int slot) { u[slot] *= coefficient; });
    classes.clear_unless(coefficient != 0, u);
    tile.store(classes, u, out.anchor, 0);
  });
  if (pass.is_forward()) write_tally(tally, kRowThreads, pass.sums.tallies);
}

}  // namespace

void inverse_pass(Place place, const Inputs& in, const RowPass& pass) {
  const RowPlan plan = RowSlots::plan(in.classes);
  RowSlots::with(plan, [&](auto slots) {
    launch(place, pass.grid(in, plan), inverse_rows<decltype(slots)::value>, in, pass, plan);
  });
}

}  // namespace fk::cuda
