// The temporal-ensembling loss and its gradient.
#include "cuda/softmax.cuh"

namespace fk::cuda {
namespace {

// Turns `p` into its difference from the memory's target: 0 for a new sample, and NaN for one
// that the memory does not have.
template <int kSlots>
FK_DEVICE void subtract_remembered(const Classes<kSlots>& classes, const Memory& memory, int64_t k,
                                   int64_t row, bool is_present, Row<kSlots>& p) {
  const int64_t sample = is_present ? memory.samples[row] : 0;
  const bool is_known = sample >= 0 && sample < memory.size;
  const bool is_seen = is_present && is_known && memory.counts[sample] > 0;
  const View averages = plain_view(memory.averages, memory.size, k);
  Row<kSlots> target = classes.read(averages, is_seen ? sample * k : 0, is_seen, memory.of_logits);
  if (memory.of_logits) softmax(classes, target, true);
  // Not p − p: fused with the product that made p, that would leave its rounding error.
  const float unseen = is_known ? 0.0f : NAN;
  classes.each([&](int slot) { p[slot] = is_seen ? p[slot] - target[slot] : unseen * p[slot]; });
}

template <int kSlots>
__global__ void __launch_bounds__(kThreads, resident_blocks(2 * kSlots))
    temporal_row_sums(Temporal in, Memory memory, TemporalSums out, int width) {
  __shared__ Exchange exchange;
  const Classes<kSlots> classes(Group(width, &exchange), in.classes);
  Tally tally{};
  classes.group.for_items(in.batch, [&](int64_t row, bool is_present) {
    const Label label(in.labels, row, is_present, in.classes);
    Row<kSlots> d = classes.read(in.logits, offset_of(in.logits, row), is_present, true);
    const Row<kSlots> target =
        classes.read(in.targets, offset_of(in.targets, row), is_present && !memory.averages);
    const float picked = label.pick(classes, d);
    const float supervised = label.loss_of_logit(picked, softmax(classes, d, is_present));
    if (memory.averages) {
      subtract_remembered(classes, memory, in.classes, row, is_present, d);
      const View differences = plain_view(out.differences, in.batch, in.classes);
      classes.write(d, differences, offset_of(differences, row), is_present);
    } else {
      classes.each([&](int slot) { d[slot] -= target[slot]; });
    }
    const float squares = classes.sum([&](int slot) { return d[slot] * d[slot]; });
    if (is_present && classes.group.lane == 0) {
      add(tally, {supervised, double(label.is_given), squares, double(in.classes)});
    }
  });
  write_tally(tally, &exchange, out.tallies);
}

template <int kSlots>
__global__ void __launch_bounds__(kThreads, resident_blocks(2 * kSlots))
    temporal_row_gradients(Temporal in, Upstream up, View out, int width) {
  __shared__ Exchange exchange;
  const Classes<kSlots> classes(Group(width, &exchange), in.classes);
  const float of_label = supervised_coefficient(up, 0, 0);
  const float of_difference = 2 * unsupervised_coefficient(up, 0);
  classes.group.for_items(in.batch, [&](int64_t row, bool is_present) {
    const Label label(in.labels, row, is_present, in.classes);
    Row<kSlots> p = classes.read(in.logits, offset_of(in.logits, row), is_present, true);
    Row<kSlots> gradient = classes.read(in.targets, offset_of(in.targets, row), is_present);
    softmax(classes, p, is_present);
    classes.each([&](int slot) {
      const float difference = in.are_differences ? gradient[slot] : p[slot] - gradient[slot];
      gradient[slot] = of_difference * difference;
    });
    softmax_backward(classes, p, gradient);
    // A term that nothing uses is dropped, so its NaN cannot reach the other's gradient.
    classes.clear_unless(of_difference != 0, gradient);
    label.add_gradient(classes, p, true, of_label, gradient);
    classes.write(gradient, out, offset_of(out, row), is_present);
  });
}

}  // namespace

void Backend::temporal_sums(Place place, const Temporal& in, const Memory& memory,
                            const TemporalSums& out) {
  const RowPlan plan(in.classes);
  plan.with_slots([&](auto slots) {
    launch(place, plan.blocks(in.batch), temporal_row_sums<decltype(slots)::value>, in, memory, out,
           plan.width);
  });
  // Its own launch, since a sample's duplicates in other blocks must all read the old target.
  if (out.update) ensemble_update(place, in, memory);
}

void Backend::temporal_gradient(Place place, const Temporal& in, const Upstream& up,
                                const View& out) {
  const RowPlan plan(in.classes);
  plan.with_slots([&](auto slots) {
    launch(place, plan.blocks(in.batch), temporal_row_gradients<decltype(slots)::value>, in, up,
           out, plan.width);
  });
}

}  // namespace fk::cuda
