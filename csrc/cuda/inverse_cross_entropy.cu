// Inverse cross-entropy and its gradients.
#include "cuda/inverse_cross_entropy.cuh"
#include "cuda/row_pass.cuh"
#include "cuda/softmax.cuh"
#include "cuda/streamed_row.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {
namespace {

struct Operands {
  Operand anchor, negative, anchor_gradient, negative_gradient;
};

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    inverse_rows(const Inputs in, const RowPass pass, const Operands views, const RowPlan plan) {
  if (pass.is_done(Kind::inverse_cross_entropy)) return;
  const Classes<kSlots> classes(plan);
  Tally tally{};
  Coefficients slopes{};
  Tile<kSlots>::for_each(plan, in, RowPass::kBuffers, [&](const Tile<kSlots>& tile) {
    const Located anchor = tile.load(views.anchor, 0), negative = tile.load(views.negative, 1);
    const bool counts = tile.counts(in);
    pass.update(slopes, in, tile);
    tile.await();
    Row<kSlots> p = classes.read(anchor, counts, in.from_logits);
    // All that follows is linear in p, so its sum divides the results and not every class.
    const float share = in.from_logits ? Math::inverse(exponentiate(classes, p).sum) : 1.0f;
    const float coefficient = counts && slopes.supervised != 0 ? share * slopes.supervised : 0.0f;
    Row<kSlots> u = classes.read(negative, counts, in.from_logits);
    oppose(classes, p, u, in.from_logits, views.negative_gradient.data, coefficient,
           [&](const Row<kSlots>& gradient) { tile.store(gradient, views.negative_gradient, 1); });
    const float sum = classes.sum([&](int slot) { return p[slot] * u[slot]; });
    const float loss = counts ? share * sum : 0.0f;
    if (pass.is_forward() && tile.is_present() && classes.group.lane == 0) {
      add(tally, {loss, double(counts), 0, 0});
      if (pass.sums.rows) pass.sums.rows[in.item(tile.row, tile.head)] = loss;
    }
    if (!views.anchor_gradient.data) return;
    if (in.from_logits) {
      const float mean = coefficient * loss;
      classes.each([&](int slot) { u[slot] = p[slot] * fmaf(coefficient, u[slot], -mean); });
    } else {
      classes.each([&](int slot) { u[slot] *= coefficient; });
    }
    classes.clear_unless(coefficient != 0, u);
    tile.store(u, views.anchor_gradient, 0);
  });
  if (pass.is_forward()) add_tallies(tally, kRowThreads, pass.sums.tallies + blockIdx.x);
}

// These two return a streamed row's loss, and write its gradients times `slope`, or zeros.
FK_DEVICE float of_probabilities(const Inputs& in, const StreamedRow& row, const Gradients& out,
                                 float slope) {
  row.write(out.anchor, in.anchor, in.negative, [&](int, float p, float q) {
    return slope != 0 ? slope * given_complement_loss<Math>(p, q) : 0.0f;
  });
  row.write(out.negative, in.anchor, in.negative, [&](int, float p, float q) {
    return slope != 0 ? slope * given_complement_slope(p, q) : 0.0f;
  });
  return row
      .sums(in.anchor, in.negative,
            [](int, float p, float q) {
              return Both<float>{p * given_complement_loss<Math>(p, q), 0};
            })
      .first;
}

FK_DEVICE float of_logits(const Inputs& in, const StreamedRow& row, const Gradients& out,
                          float slope) {
  const Softmax p = row.softmax(in.anchor);
  Both<float> own{-INFINITY, -INFINITY};
  row.each(in.negative, {}, [&](int, float y, float) { own = with_logit(own, y); });
  Complement<Math> q = complement_of(row.group, own);
  const Both<float> rest = row.sums(in.anchor, in.negative, [&](int, float x, float y) {
    return Both<float>{q.rest_exp(y), q.is_top(y) ? p(x) : 0.0f};
  });
  q.set_rest_sum(rest.first);
  const float top_p = rest.second, top_loss = q.counted_top_loss(top_p);
  const auto small = [&](float y) { return q.rest_exp(y) * q.rest_scale; };
  const auto u = [&](float y) { return q.is_top(y) ? top_loss : small_complement_loss(small(y)); };
  const auto w = [&](float x, float y) { return p(x) * small(y) * Math::inverse(1 - small(y)); };
  const Both<float> sums = row.sums(in.anchor, in.negative, [&](int, float x, float y) {
    return Both<float>{p(x) * u(y), w(x, y)};
  });
  const float loss = sums.first, shared = q.rest_slope(top_p, sums.second);
  const float top = q.top_gradient(top_p, sums.second);
  row.write(out.anchor, in.anchor, in.negative, [&](int, float x, float y) {
    return slope != 0 ? slope * p(x) * (u(y) - loss) : 0.0f;
  });
  row.write(out.negative, in.anchor, in.negative, [&](int, float x, float y) {
    return slope != 0 ? slope * (q.is_top(y) ? top : w(x, y) - q.rest_exp(y) * shared) : 0.0f;
  });
  return loss;
}

__global__ void __launch_bounds__(kStreamThreads)
    streamed_inverse(const Inputs in, const RowPass pass) {
  if (pass.is_done(Kind::inverse_cross_entropy)) return;
  Tally tally{};
  Coefficients slopes{};
  StreamedRow::for_each(in, [&](const StreamedRow& row) {
    pass.update(slopes, in, row);
    float loss = 0;
    if (!in.counts(row.row)) {
      row.clear(pass.gradients.anchor), row.clear(pass.gradients.negative);
    } else if (in.from_logits) {
      loss = of_logits(in, row, pass.gradients, slopes.supervised);
    } else {
      loss = of_probabilities(in, row, pass.gradients, slopes.supervised);
    }
    if (!pass.is_forward() || row.group.lane != 0) return;
    add(tally, {loss, double(in.counts(row.row)), 0, 0});
    if (pass.sums.rows) pass.sums.rows[in.item(row.row, row.head)] = loss;
  });
  if (pass.is_forward() && threadIdx.x == 0) pass.sums.tallies[blockIdx.x] = tally;
}

}  // namespace

void inverse_pass(Place place, const Inputs& in, const RowPass& pass) {
  if (is_streamed(in))
    return launch(place, streamed_grid(in, pass.precomputed), streamed_inverse, in, pass);
  RowPlan plan = row_plan(in);
  const auto operand = [&](const View& view) { return Operand(view, plan, heads_in_turn(in)); };
  const Operands views{operand(in.anchor), operand(in.negative), operand(pass.gradients.anchor),
                       operand(pass.gradients.negative)};
  const GradOutput& given = pass.grad_outputs.supervised;
  plan.needs_heads = in.mask || pass.sums.rows || given.row_stride || given.head_stride;
  for (const Operand& view :
       {views.anchor, views.negative, views.anchor_gradient, views.negative_gradient}) {
    plan.needs_heads |= view.data && !view.tile_vectors;
  }
  RowSlots::with(plan, [&](auto slots) {
    launch(place, pass.grid(plan), inverse_rows<decltype(slots)::value>, in, pass, views, plan);
  });
}

}  // namespace fk::cuda
