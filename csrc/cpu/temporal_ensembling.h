// The temporal-ensembling loss, its gradient, and the update of an ensemble's memory.
#pragma once

#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

// The part of a memory that one tile's rows name.
class Remembered {
 public:
  Remembered(const Memory& memory, Tiles& tiles)
      : memory_(memory),
        layout_(tiles.layout),
        view_{memory.averages, Type::float32, layout_.classes, 0, 1},
        tiles_(tiles) {}

  // Reads the averages into `stored`, and returns the rows that were seen before.
  LaneSet read(int64_t row, LaneSet lanes, Vec* stored) {
    samples_ = memory_.samples + row;
    tiles_.gather(view_, [&](int lane) { return samples_[lane]; }, 0, lanes, stored);
    return layout_.where(0, lanes, [&](int64_t n) { return memory_.counts[samples_[n]] > 0; });
  }

  // The averages of the row after `row`, where a tile is one row.
  Ahead after(int64_t row, int64_t end) const {
    if (!layout_.one_row || row + 1 == end) return {};
    return {view_, memory_.samples[row + 1] * layout_.classes, sizeof(Vec)};
  }

  // z̃ += (1 − α) / (1 − α^t) · (z − z̃) on the rows just read, where that is finite.
  void update(LaneSet lanes, const Vec* values, Vec* stored) {
    Vec rate{}, poison{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane))
        rate[lane] = rate_after(memory_.counts[samples_[layout_.row_of(0, lane)]]);
    }
    for (int64_t c = 0, end = layout_.vectors; c < end; ++c) {
      const Vec moved = stored[c] + rate * (values[c] - stored[c]);
      stored[c] = moved;
      poison += moved * 0.0f;
    }
    lanes &= ~lanes_not_zero(layout_.summed(poison));
    tiles_.scatter(stored, view_, [&](int lane) { return samples_[lane]; }, 0, lanes);
    for (int lane = 0; lane < layout_.rows(); ++lane) {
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
  const Layout layout_;
  const View view_;
  Tiles& tiles_;
  const int64_t* samples_ = nullptr;
  int64_t count_ = 0;
  float rate_ = 1;
};

// Turns p − target into the gradient of the logits, in place, and writes it out.
inline void write_gradient(const Vec* p, Vec* d, const Labels& labels, const TemporalGradient& to,
                           int64_t row, LaneSet present, Tiles& tiles) {
  const Layout layout = tiles.layout;
  const float of_difference = 2 * unsupervised_coefficient(to.up, 0);
  if (of_difference == 0) {
    tiles.clear(d);
  } else {
#pragma GCC unroll 4
    for (int64_t c = 0; c < layout.vectors; ++c) d[c] *= of_difference;
    softmax_backward(p, d, layout);
  }
  labels.add_logit_gradient(p, supervised_coefficient(to.up, 0, 0), d);
  tiles.write(d, to.out, row, 0, present);
}

inline Tally temporal_sums(const Temporal& in, const Memory& memory, float* differences,
                           const bool* updates, const TemporalGradient* gradient, Span rows,
                           void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec *p = tiles.take(), *logits = tiles.take(), *stored = tiles.take(), *d = tiles.take();
  Remembered remembered(memory, tiles);
  const View d_view{differences, Type::float32, in.classes, 0, 1};
  Tally tally{};
  for (int64_t row = rows.begin; row < rows.end; row += layout.rows()) {
    const LaneSet present = layout.present(row, rows.end);
    const Labels labels(in.labels, row, present, layout);
    tiles.read(in.logits, row, 0, present, p);
    if (memory.of_logits) copy(p, logits, layout.vectors);
    const Vec picked = labels.pick(p);
    const auto ahead = [&](const View& view) { return Ahead::slice(view, row, 0, layout); };
    const Ahead old = memory.averages ? remembered.after(row, rows.end) : ahead(in.targets);
    const Ahead output = gradient ? ahead(gradient->out) : Ahead{};
    const Normaliser normaliser =
        softmax(p, layout, present, together(ahead(in.logits), old, output, ahead(d_view)));
    if (labels.lanes) tally.supervised += layout.total(labels.loss_of_logits(picked, normaliser));
    tally.supervised_count += layout.count(labels.lanes);

    LaneSet seen = present;
    const Vec* targets = stored;
    if (memory.averages) {
      seen = remembered.read(row, present, stored);
    } else {
      tiles.read(in.targets, row, 0, present, stored);
    }
    if (memory.of_logits) {
      copy(stored, d, layout.vectors);
      softmax(d, layout, present);
      targets = d;
    }
    const Ints has_target = select(seen, splat(1.0f)) > 0.0f;
    tally.unsupervised += layout.total(layout.sum([=](int64_t c) {
      const Vec difference = p[c] - (has_target ? targets[c] : p[c]);
      d[c] = difference;
      return difference * difference;
    }));
    if (differences) tiles.write(d, d_view, row, 0, present);
    if (updates) {
      const LaneSet lanes = layout.where(row, present, [&](int64_t each) { return updates[each]; });
      remembered.update(lanes, memory.of_logits ? logits : p, stored);
    }
    if (gradient) write_gradient(p, d, labels, *gradient, row, present, tiles);
  }
  tally.unsupervised_count = double(rows.end - rows.begin) * double(in.classes);
  return tally;
}

inline void ensemble_update(const Temporal& in, const Memory& memory, const bool* updates,
                            Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec *values = tiles.take(), *stored = tiles.take();
  Remembered remembered(memory, tiles);
  for (int64_t row = rows.begin; row < rows.end; row += layout.rows()) {
    const LaneSet lanes = layout.where(row, layout.present(row, rows.end),
                                       [&](int64_t each) { return updates[each]; });
    if (!lanes) continue;
    tiles.read(in.logits, row, 0, lanes, values);
    if (!memory.of_logits) softmax(values, layout, lanes);
    remembered.read(row, lanes, stored);
    remembered.update(lanes, values, stored);
  }
}

inline void temporal_gradient(const Temporal& in, const TemporalGradient& to, Span rows,
                              void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec *p = tiles.take(), *d = tiles.take();
  for (int64_t row = rows.begin; row < rows.end; row += layout.rows()) {
    const LaneSet present = layout.present(row, rows.end);
    tiles.read(in.logits, row, 0, present, p);
    const auto ahead = [&](const View& view) { return Ahead::slice(view, row, 0, layout); };
    softmax(p, layout, present, together(ahead(in.logits), ahead(in.targets), ahead(to.out)));
    tiles.read(in.targets, row, 0, present, d);
    for (int64_t c = 0; c < layout.vectors && !in.are_differences; ++c) d[c] = p[c] - d[c];
    write_gradient(p, d, Labels(in.labels, row, present, layout), to, row, present, tiles);
  }
}

}  // namespace fk::cpu::FK_LEVEL
