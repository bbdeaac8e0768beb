// The update of an ensemble's averages. Of a sample's rows, only the last one makes it.
#pragma once

#include "cuda/row_pass.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {

// A row's sample, or −1 if the row is masked or the ensemble has no such one.
FK_DEVICE int64_t sample_of(const Inputs& in, int64_t row) {
  const int64_t sample = in.ensemble.index[row];
  return sample < 0 || sample >= in.ensemble.samples || !in.counts(row) ? -1 : sample;
}

// Whether a row's label lets it update its sample. An update by itself may come without labels.
FK_DEVICE bool may_update(const Inputs& in, int64_t row) {
  return in.counts(row) && (!in.labels || in.labels[row] < in.classes);
}

// What an update needs besides the state itself.
struct Averages {
  Operand rows;
  float complement, log_momentum;

  Averages(const Inputs& in, const RowPlan& plan)
      : rows(in.contiguous(in.ensemble.averages), plan, 0),
        complement(float(1 - in.ensemble.momentum)),
        log_momentum(float(log(in.ensemble.momentum))) {}

  FK_DEVICE Located of(int64_t sample) const { return rows.in_place(sample * rows.row_stride); }
};

// z̃ += (1 − α) / (1 − α^t) · (z − z̃), where that is finite. It overwrites `values`.
template <int kSlots>
FK_DEVICE void update_sample(const Classes<kSlots>& classes, const Ensemble& state,
                             const Averages& averages, int64_t sample, int64_t count, bool updates,
                             const Row<kSlots>& stored, Row<kSlots>& values) {
  const float rate =
      count == 0 ? 1.0f : averages.complement / -expm1f(float(count + 1) * averages.log_momentum);
  const float poison = classes.sum([&](int slot) {
    values[slot] = stored[slot] + rate * (values[slot] - stored[slot]);
    return classes.has(slot) ? values[slot] * 0.0f : 0.0f;
  });
  const bool is_accepted = updates && poison == 0;
  if (is_accepted) classes.write(values, averages.of(sample));
  // The sum above depends on every thread's read of the count, so none sees the new one.
  if (is_accepted && classes.group.lane == 0) state.counts[sample] = count + 1;
}

// In a short batch a row looks through the later rows for its sample. In a long one that would take
// quadratic time, so each sample's rows are marked beforehand.
void mark_samples(Place, const Inputs&, Mark* marks);

// With `are_single_done`, the pass over the rows has updated the samples that have one row.
void update_samples(Place, const Inputs&, const Mark* marks, bool are_single_done);

}  // namespace fk::cuda
