// The temporal-ensembling loss and its gradient, against given targets or an ensemble's.
#include "cuda/ensemble.cuh"
#include "cuda/softmax.cuh"
#include "cuda/streamed_row.cuh"

namespace fk::cuda {
namespace {

struct Operands {
  Operand logits, compared, differences, gradient;
};

// What an ensemble holds of one row's sample.
template <int kSlots>
class Remembered {
 public:
  FK_DEVICE Remembered(const Inputs& in, const Averages& averages, const Mark* marks,
                       const Tile<kSlots>& tile, bool is_read)
      : state_(in.ensemble),
        averages_(averages),
        tile_(tile),
        sample_(is_read && tile.is_present() ? sample_of(in, tile.row) : -1) {
    if (sample_ < 0) return;
    count_ = state_.counts[sample_];
    if (marks) updates_ = marks[sample_].rows == 1 && marks[sample_].end == tile.row + 1;
  }

  FK_DEVICE bool is_known() const { return sample_ >= 0; }

  FK_DEVICE Located average() const { return averages_.of(sample_); }

  // Updates a sample that no other row reads.
  FK_DEVICE void update(const Located& logits, const Row<kSlots>& p,
                        const Row<kSlots>& stored) const {
    Row<kSlots> values = state_.of_logits ? tile_.classes.read(logits, updates_) : p;
    update_sample(tile_.classes, state_, averages_, sample_, count_, updates_, stored, values);
  }

  // Turns the stored average into p − target: 0 for a new sample, and NaN for an unknown one.
  FK_DEVICE void subtract(const Row<kSlots>& p, Row<kSlots>& stored, bool counts) const {
    const Classes<kSlots>& classes = tile_.classes;
    if (state_.of_logits) softmax(classes, stored, true);
    const float unseen = is_known() || !counts ? 0.0f : NAN;
    classes.each(
        [&](int slot) { stored[slot] = count_ > 0 ? p[slot] - stored[slot] : unseen * p[slot]; });
  }

 private:
  const Ensemble& state_;
  const Averages& averages_;
  const Tile<kSlots>& tile_;
  const int64_t sample_;
  int64_t count_ = 0;
  bool updates_ = false;
};

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    temporal_rows(const Inputs in, const RowPass pass, const Operands views,
                  const Averages averages, const RowPlan plan) {
  if (pass.is_done(Kind::temporal)) return;
  const Classes<kSlots> classes(plan);
  const bool is_ensemble = in.kind == Kind::ensemble,
             reads_state = is_ensemble && pass.is_forward();
  Tally tally{};
  Coefficients coefficients{};
  Tile<kSlots>::for_each(plan, in, RowPass::kBuffers, [&](const Tile<kSlots>& tile) {
    const Located logits = tile.load(views.logits, 0);
    const Remembered<kSlots> remembered(in, averages, pass.marks, tile, reads_state);
    const Located compared = reads_state ? remembered.average() : tile.load(views.compared, 1);
    const bool counts = tile.counts(in);
    const Label label(in, tile.entry(in), counts);
    pass.update(coefficients, in, tile);
    tile.await();
    Row<kSlots> p = classes.read(logits, counts, true);
    const float picked = label.pick(logits);
    const float supervised = label.loss_of_logit(picked, softmax(classes, p, counts));
    Row<kSlots> d =
        classes.read(compared, reads_state ? remembered.is_known() : counts, in.ensemble.of_logits);
    if (reads_state) {
      if (pass.marks) remembered.update(logits, p, d);
      remembered.subtract(p, d, counts);
      if (views.differences.data) tile.store(d, views.differences, 1);
    } else if (!is_ensemble) {
      classes.each([&](int slot) { d[slot] = p[slot] - d[slot]; });
    }
    if (pass.is_forward() && counts) {
      tally.unsupervised += classes.own_sum([&](int slot) { return d[slot] * d[slot]; });
      if (classes.group.lane == 0) {
        add(tally, {supervised, double(label.is_given), 0, double(in.classes)});
      }
    }
    if (!views.gradient.data) return;
    const float of_difference = counts ? 2 * coefficients.unsupervised : 0.0f;
    const float of_label = label.slope(coefficients.supervised);
    // A term that nothing uses is dropped, so its NaN cannot reach the other's gradient.
    classes.clear_unless(of_difference != 0, d);
    softmax_backward(classes, p, d, of_difference, of_label);
    label.subtract(classes, of_label, d);
    classes.clear_unless(of_difference != 0 || of_label != 0, d);
    tile.store(d, views.gradient, 0);
  });
  if (pass.is_forward()) add_tallies(tally, kRowThreads, pass.sums.tallies + blockIdx.x);
}

// Against given targets alone.
__global__ void __launch_bounds__(kStreamThreads)
    streamed_temporal(const Inputs in, const RowPass pass) {
  if (pass.is_done(Kind::temporal)) return;
  Tally tally{};
  Coefficients coefficients{};
  StreamedRow::for_each(in, [&](const StreamedRow& row) {
    pass.update(coefficients, in, row);
    if (!in.counts(row.row)) return row.clear(pass.gradients.anchor);
    const int64_t label = in.labels[row.row];
    const Softmax p = row.softmax(in.anchor);
    const Both<float> sums = row.sums(in.anchor, in.targets, [&](int, float x, float t) {
      return Both<float>{(p(x) - t) * (p(x) - t), p(x) * (p(x) - t)};
    });
    const float surprise = label < 0 ? 0.0f : logf(p.sum) - p.below(row.at(in.anchor, label));
    add(tally, {surprise, double(label >= 0), sums.first, double(in.classes)});
    const float of_difference = 2 * coefficients.unsupervised;
    const float of_label = label >= 0 && label < in.classes ? coefficients.supervised : 0.0f;
    row.write(pass.gradients.anchor, in.anchor, in.targets, [&](int c, float x, float t) {
      return (of_difference != 0 ? of_difference * p(x) * (p(x) - t - sums.second) : 0.0f) +
             (of_label != 0 ? of_label * (p(x) - (c == label ? 1.0f : 0.0f)) : 0.0f);
    });
  });
  if (pass.is_forward() && threadIdx.x == 0) pass.sums.tallies[blockIdx.x] = tally;
}

}  // namespace

void temporal_pass(Place place, const Inputs& in, const RowPass& pass) {
  if (is_streamed(in))
    return launch(place, streamed_grid(in, pass.precomputed), streamed_temporal, in, pass);
  const RowPlan plan = row_plan(in);
  const auto operand = [&](const View& view) { return Operand(view, plan, heads_in_turn(in)); };
  const View compared = in.kind == Kind::ensemble ? in.contiguous(pass.differences) : in.targets;
  const Operands views{operand(in.anchor), operand(compared),
                       operand(in.contiguous(pass.sums.intermediate)),
                       operand(pass.gradients.anchor)};
  RowSlots::with(plan, [&](auto slots) {
    launch(place, pass.grid(plan), temporal_rows<decltype(slots)::value>, in, pass, views,
           Averages(in, plan), plan);
  });
}

}  // namespace fk::cuda
