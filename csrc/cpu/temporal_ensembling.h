// The temporal-ensembling loss, its gradient, and the update of an ensemble's memory.
#pragma once

#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

// The part of a memory that one tile's rows name.
class Remembered {
 public:
  Remembered(const Memory& memory, Tiles& tiles)
      : memory_(memory),
        view_{memory.averages, Type::float32, tiles.classes, 0, 1},
        tiles_(tiles) {}

  // Reads the averages into `stored`, and returns the rows that were seen before.
  LaneSet read(int64_t row, LaneSet lanes, Vec* stored) {
    samples_ = memory_.samples + row;
    tiles_.gather(view_, [&](int lane) { return samples_[lane]; }, 0, lanes, stored);
    return lanes_where(lanes, [&](int lane) { return memory_.counts[samples_[lane]] > 0; });
  }

  // z̃ += (1 − α) / (1 − α^t) · (z − z̃) on the rows just read, where that is finite.
  void update(LaneSet lanes, const Vec* values, Vec* stored) {
    Vec rate{}, poison{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane)) rate[lane] = rate_after(memory_.counts[samples_[lane]]);
    }
    for (int64_t c = 0; c < tiles_.classes; ++c) {
      stored[c] += rate * (values[c] - stored[c]);
      poison += stored[c] * 0.0f;
    }
    lanes = lanes_where(lanes, [&](int lane) { return poison[lane] == 0; });
    tiles_.scatter(stored, view_, [&](int lane) { return samples_[lane]; }, 0, lanes);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane)) ++memory_.counts[samples_[lane]];
    }
  }

 private:
  // Within an epoch nearly all samples have the same count.
  float rate_after(int64_t count) {
    if (count != count_) {
      count_ = count;
      rate_ = float((1 - memory_.momentum) / ema_bias(memory_.momentum, count + 1));
    }
    return rate_;
  }

  const Memory& memory_;
  const View view_;
  Tiles& tiles_;
  const int64_t* samples_ = nullptr;
  int64_t count_ = 0;
  float rate_ = 1;
};

FK_INLINE void copy(const Vec* from, Vec* to, int64_t classes) {
  for (int64_t c = 0; c < classes; ++c) to[c] = from[c];
}

inline Tally temporal_sums(const Temporal& in, const Memory& memory, float* differences,
                           const bool* updates, Span rows, void* scratch) {
  const int64_t k = in.classes;
  Tiles tiles(scratch, k);
  Vec *p = tiles.take(), *logits = tiles.take(), *stored = tiles.take(), *d = tiles.take();
  Remembered remembered(memory, tiles);
  const View d_view{differences, Type::float32, k, 0, 1};
  Tally tally{};
  for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
    const LaneSet present = lanes_before(rows.end, row);
    const Labels labels(in.labels, row, present);
    tiles.read(in.logits, row, 0, present, p);
    if (memory.of_logits) copy(p, logits, k);
    const Vec picked = labels.pick(p);
    const Normaliser normaliser = softmax(p, k, present, Ahead::slice(in.logits, row, 0, k));
    if (labels.lanes) tally.supervised += sum_lanes(labels.loss_of_logits(picked, normaliser));
    tally.supervised_count += __builtin_popcount(labels.lanes);

    LaneSet seen = present;
    const Vec* targets = stored;
    if (memory.averages) {
      seen = remembered.read(row, present, stored);
    } else {
      tiles.read(in.targets, row, 0, present, stored);
    }
    if (memory.of_logits) {
      copy(stored, d, k);
      softmax(d, k, present);
      targets = d;
    }
    const Ints has_target = select(seen, splat(1.0f)) > 0.0f;
    const Ahead ahead = Ahead::slice(differences ? d_view : in.targets, row, 0, k);
    tally.unsupervised += sum_lanes(sum_classes(k, [=](int64_t c) {
      ahead.fetch(c);
      d[c] = p[c] - (has_target ? targets[c] : p[c]);
      return d[c] * d[c];
    }));
    if (differences) tiles.write(d, d_view, row, 0, present);
    if (updates) {
      const LaneSet lanes = lanes_where(present, [&](int lane) { return updates[row + lane]; });
      remembered.update(lanes, memory.of_logits ? logits : p, stored);
    }
  }
  tally.unsupervised_count = double(rows.end - rows.begin) * double(k);
  return tally;
}

inline void ensemble_update(const Temporal& in, const Memory& memory, const bool* updates,
                            Span rows, void* scratch) {
  Tiles tiles(scratch, in.classes);
  Vec *values = tiles.take(), *stored = tiles.take();
  Remembered remembered(memory, tiles);
  for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
    const LaneSet lanes =
        lanes_where(lanes_before(rows.end, row), [&](int lane) { return updates[row + lane]; });
    if (!lanes) continue;
    tiles.read(in.logits, row, 0, lanes, values);
    if (!memory.of_logits) softmax(values, in.classes, lanes);
    remembered.read(row, lanes, stored);
    remembered.update(lanes, values, stored);
  }
}

inline void temporal_gradient(const Temporal& in, const Upstream& up, const View& out, Span rows,
                              void* scratch) {
  const int64_t k = in.classes;
  Tiles tiles(scratch, k);
  Vec *p = tiles.take(), *gradient = tiles.take();
  const float of_labels = supervised_coefficient(up, 0, 0);
  const float of_difference = 2 * unsupervised_coefficient(up, 0);
  for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
    const LaneSet present = lanes_before(rows.end, row);
    tiles.read(in.logits, row, 0, present, p);
    softmax(p, k, present, Ahead::slice(in.logits, row, 0, k));
    if (of_difference == 0) {
      tiles.clear(gradient);
    } else {
      tiles.read(in.targets, row, 0, present, gradient);
      const Ahead ahead = Ahead::slice(in.targets, row, 0, k);
      for (int64_t c = 0; c < k; ++c) {
        ahead.fetch(c);
        gradient[c] = of_difference * (in.are_differences ? gradient[c] : p[c] - gradient[c]);
      }
      softmax_backward(p, gradient, k, Ahead::slice(out, row, 0, k));
    }
    Labels(in.labels, row, present).add_logit_gradient(p, of_labels, k, gradient);
    tiles.write(gradient, out, row, 0, present);
  }
}

}  // namespace fk::cpu::FK_LEVEL
