// The temporal-ensembling loss, its gradient, and the update of an ensemble.
#pragma once

#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

// The part of an ensemble that one tile's rows name.
class Remembered {
 public:
  Remembered(const Ensemble& state, Tiles& tiles)
      : state_(state),
        layout_(tiles.layout),
        view_{state.averages, Type::float32, layout_.classes, 0, 1},
        tiles_(tiles) {}

  // Reads the averages into `stored`, and returns the rows that were seen before.
  LaneSet read(int64_t row, LaneSet lanes, Vec* stored) {
    samples_ = state_.index + row;
    tiles_.gather(view_, [&](int lane) { return samples_[lane]; }, 0, lanes, stored);
    return layout_.where(0, lanes, [&](int64_t n) { return state_.counts[samples_[n]] > 0; });
  }

  // The averages of the next row, where a tile is one row. A masked one's index may be anything.
  Ahead after(Spot at) const {
    if (!layout_.one_row || at.row + 1 == at.end) return {};
    const int64_t sample = state_.index[at.row + 1];
    if (sample < 0 || sample >= state_.samples) return {};
    return {view_, sample * layout_.classes, sizeof(Vec)};
  }

  // z̃ += (1 − α) / (1 − α^t) · (z − z̃) on the rows just read, where that is finite.
  void update(LaneSet lanes, const Vec* values, Vec* stored) {
    Vec rate{}, poison{};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(lanes, lane))
        rate[lane] = rate_after(state_.counts[samples_[layout_.row_of(0, lane)]]);
    }
    for (int64_t c = 0, end = layout_.vectors; c < end; ++c) {
      const Vec moved = stored[c] + rate * (values[c] - stored[c]);
      stored[c] = moved;
      poison += moved * 0.0f;
    }
    lanes &= ~lanes_not_zero(layout_.summed(poison));
    tiles_.scatter(stored, view_, [&](int lane) { return samples_[lane]; }, 0, lanes);
    for (int lane = 0; lane < layout_.rows(); ++lane) {
      if (has(lanes, lane)) ++state_.counts[samples_[lane]];
    }
  }

 private:
  // Within an epoch nearly all samples have the same count.
  float rate_after(int64_t count) {
    if (count != count_) {
      count_ = count;
      rate_ = float((1 - state_.momentum) / ema_bias(state_.momentum, count + 1));
    }
    return rate_;
  }

  const Ensemble& state_;
  const Layout layout_;
  const View view_;
  Tiles& tiles_;
  const int64_t* samples_ = nullptr;
  int64_t count_ = 0;
  float rate_ = 1;
};

// Turns p − target into the gradient of the logits, in place.
inline void differentiate_difference(const Vec* p, Vec* d, const Labels& labels,
                                     const GradOutputs& given, const Tiles& tiles) {
  const Layout layout = tiles.layout;
  const float of_difference = 2 * unsupervised_coefficient(given, 0);
  if (of_difference == 0) {
    tiles.clear(d);
  } else {
#pragma GCC unroll 4
    for (int64_t c = 0; c < layout.vectors; ++c) d[c] *= of_difference;
    softmax_backward(p, d, layout);
  }
  labels.add_logit_gradient(p, supervised_coefficient(given, 0, 0), d);
}

inline CheckedSums temporal_sums(const Inputs& in, float* differences, const bool* updates,
                                 const Backward* gradient, Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec *p = tiles.take(), *logits = tiles.take(), *stored = tiles.take(), *d = tiles.take();
  const Ensemble& state = in.ensemble;
  Remembered remembered(state, tiles);
  Stream anchor(tiles, in, in.anchor), given(tiles, in, in.targets);
  Stream d_out(tiles, in, in.contiguous(differences));
  Stream by_anchor(tiles, in, gradient ? gradient->gradients.anchor : View{});
  Tally tally{};
  Vec lowest{};
  for_tiles(in, layout, rows, [&](Spot at) {
    const Lanes lanes(in, layout, at);
    const Labels labels(in, lanes, layout);
    anchor.read(at, lanes.counted, p);
    if (state.of_logits) copy(p, logits, layout.vectors);
    const Vec picked = labels.pick(p);
    const Ahead old = in.kind == Kind::ensemble ? remembered.after(at) : given.ahead(at);
    const Normaliser normaliser =
        softmax(p, layout, lanes.counted,
                together(anchor.ahead(at), old, by_anchor.ahead(at), d_out.ahead(at)));
    if (labels.lanes) tally.supervised += layout.total(labels.loss_of_logits(picked, normaliser));
    tally.supervised_count += layout.count(labels.lanes);
    tally.unsupervised_count += layout.count(lanes.counted);

    LaneSet seen = lanes.counted;
    const Vec* targets = stored;
    if (in.kind == Kind::ensemble) {
      seen = remembered.read(at.row, lanes.counted, stored);
    } else {
      given.read(at, lanes.counted, stored);
    }
    if (state.of_logits) {
      copy(stored, d, layout.vectors);
      softmax(d, layout, lanes.counted);
      targets = d;
    }
    const Ints has_target = select(seen, splat(1.0f)) > 0.0f;
    Vec least = lowest;
    tally.unsupervised += layout.total(layout.sum([&least, p, d, targets, has_target](int64_t c) {
      least = targets[c] < least ? targets[c] : least;
      const Vec difference = p[c] - (has_target ? targets[c] : p[c]);
      d[c] = difference;
      return difference * difference;
    }));
    lowest = least;
    if (differences) d_out.write(d, at, lanes.present, lanes.present);
    if (updates) {
      const auto is_last = [&](int64_t each) { return updates[each]; };
      remembered.update(layout.where(at.row, lanes.counted, is_last), state.of_logits ? logits : p,
                        stored);
    }
    if (!gradient) return;
    differentiate_difference(p, d, labels, gradient->grad_outputs, tiles);
    by_anchor.write(d, at, lanes.present, lanes.counted);
  });
  tally.unsupervised_count *= double(in.classes);
  return {tally, in.kind == Kind::temporal && lanes_not_zero(lowest)};
}

inline void ensemble_update(const Inputs& in, const bool* updates, Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec *values = tiles.take(), *stored = tiles.take();
  const Ensemble& state = in.ensemble;
  Remembered remembered(state, tiles);
  for (int64_t row = rows.begin; row < rows.end; row += layout.rows()) {
    const LaneSet lanes = layout.where(row, layout.present(row, rows.end),
                                       [&](int64_t each) { return updates[each]; });
    if (!lanes) continue;
    tiles.read(in.anchor, row, 0, lanes, values);
    if (!state.of_logits) softmax(values, layout, lanes);
    remembered.read(row, lanes, stored);
    remembered.update(lanes, values, stored);
  }
}

inline void temporal_gradient(const Inputs& in, const Backward& call, Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec *p = tiles.take(), *d = tiles.take();
  const bool are_differences = in.kind == Kind::ensemble;
  Stream anchor(tiles, in, in.anchor), by_anchor(tiles, in, call.gradients.anchor);
  Stream compared(tiles, in, are_differences ? in.contiguous(call.intermediate) : in.targets);
  for_tiles(in, layout, rows, [&](Spot at) {
    const Lanes lanes(in, layout, at);
    anchor.read(at, lanes.counted, p);
    softmax(p, layout, lanes.counted,
            together(anchor.ahead(at), compared.ahead(at), by_anchor.ahead(at)));
    compared.read(at, lanes.counted, d);
    for (int64_t c = 0; c < layout.vectors && !are_differences; ++c) d[c] = p[c] - d[c];
    differentiate_difference(p, d, Labels(in, lanes, layout), call.grad_outputs, tiles);
    by_anchor.write(d, at, lanes.present, lanes.counted);
  });
}

}  // namespace fk::cpu::FK_LEVEL
