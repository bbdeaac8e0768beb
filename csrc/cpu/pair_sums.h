// The first pass over the rows: their losses, and each head's joint.
#pragma once

#include "cpu/pair.h"

namespace fk::cpu::FK_LEVEL {

class PairForward {
 public:
  PairForward(const Inputs& in, const Sums& out, const Kept& kept, void* scratch)
      : tiles(scratch, Layout(in.classes)), in_(in), out_(out), kept_(kept) {}

  // Leaves the two views' probabilities in `p` and `q`.
  void sum_tile(Spot at, Vec* p) {
    const Layout layout = tiles.layout;
    const PairLanes lanes(in_, tiles.layout, at);
    const Labels labels(in_, lanes, layout);
    // With a joint, rows are fetched during its product.
    const auto ahead = [&](const Stream& stream, const View& kept = {}) {
      if (in_.planes || !out_.joints) return stream.ahead(at);
      return Ahead::slice(kept, at.row, at.head, layout);
    };
    Vec losses{};
    anchor_.read(at, lanes.viewed, p);
    const Vec picked = labels.lanes ? labels.pick(p) : Vec{};
    if (in_.from_logits) {
      const Normaliser normaliser =
          softmax(p, layout, lanes.viewed, ahead(anchor_, kept_.views[0]));
      if (labels.lanes) losses = labels.loss_of_logits(picked, normaliser);
    } else if (labels.lanes) {
      losses = labels.loss_of_probabilities(picked);
    }
    if (has_joint(in_.kind)) {
      positive_.read(at, lanes.viewed, q);
      const Ahead next = ahead(positive_, kept_.views[1]);
      if (in_.has_positive_logits()) {
        softmax(q, layout, lanes.viewed, next);
      } else {
        for (int64_t c = 0; c < layout.vectors; ++c) next.fetch(c);
      }
    }
    if (lanes.opposed) {
      negative_.read(at, lanes.opposed, other_);
      losses = has_joint(in_.kind) ? inverse_cross_entropy(TwoViews{p, q}, other_, exps_, layout,
                                                           in_.from_logits, ahead(negative_))
                                   : inverse_cross_entropy(OneView{p}, other_, exps_, layout,
                                                           in_.from_logits, ahead(negative_));
      losses = select(lanes.opposed, losses);
    }
    if (lanes.opposed | labels.lanes) {
      tally.supervised += layout.total(losses);
      tally.supervised_count += layout.count(lanes.opposed | labels.lanes);
    }
    for (int lane = 0; out_.rows && lane < layout.count(lanes.present); ++lane) {
      out_.rows[in_.item(at.row + lane, at.head)] = losses[lane];
    }
    if (p_out_.view.data) p_out_.write(p, at, lanes.present, lanes.present);
    if (q_out_.view.data) q_out_.write(q, at, lanes.present, lanes.present);
  }

  Tiles tiles;
  Vec* const q = tiles.take();
  Tally tally{};

 private:
  View probabilities(int view) const {
    return out_.intermediate ? in_.probabilities(out_.intermediate, view) : View{};
  }

  const Inputs& in_;
  const Sums& out_;
  const Kept& kept_;
  Vec *const other_ = tiles.take(), *const exps_ = tiles.take();
  Stream anchor_{tiles, in_, in_.anchor}, positive_{tiles, in_, in_.positive};
  Stream negative_{tiles, in_, in_.negative};
  Stream p_out_{tiles, in_, probabilities(0)}, q_out_{tiles, in_, probabilities(1)};
};

// What the block of rows at `row` reads of one head.
inline NextBlock block_at(const Inputs& in, int64_t row, int64_t head) {
  NextBlock block;
  if (in.planes) return block;
  const View* const views[] = {&in.anchor, &in.positive};
  for (const View* view : views) {
    const int64_t size = bytes_of(view->type);
    block.add(*view, row * view->row_stride + head * view->head_stride, view->row_stride * size,
              in.classes * size);
  }
  return block;
}

// With `joint`, the task has one head, and its share of J goes there. Else its rows are entries.
inline Tally pair_sums(const Inputs& in, const Sums& out, const Kept& kept, Task task, float* joint,
                       void* scratch) {
  PairForward forward(in, out, kept, scratch);
  const auto [rows, heads] = task;
  if (!joint) {
    Vec* p = forward.tiles.take();
    for_tiles(in, forward.tiles.layout, rows, [&](Spot at) { forward.sum_tile(at, p); });
    return forward.tally;
  }
  const int64_t k = in.classes, length = Tiles::length(Layout(k)), width = round_up(k, kLanes);
  Vec* p = forward.tiles.take(kBlockTiles);
  float* q_rows = reinterpret_cast<float*>(forward.tiles.take(kBlockTiles));
  double* sums = reinterpret_cast<double*>(forward.tiles.take(0));
  const View q_view{q_rows, Type::float32, width, 0, 1};
  for (int64_t n = 0; n < k * width; ++n) sums[n] = 0;
  // The product runs past the last class. What it finds is dropped, but a subnormal would slow it.
  for (int64_t tile = 0; tile < kBlockTiles; ++tile) {
    for (int n = 0; n < kMostJointRows; ++n) p[tile * length + k + n] = Vec{};
  }
  for (int64_t n = 1; n <= kJointBlock; ++n) store(q_rows + n * width - kLanes, Vec{});
  for (int64_t row = rows.begin; row < rows.end;) {
    int64_t filled = 0;
    for (; filled < kBlockTiles && row < rows.end; ++filled, row += kLanes) {
      forward.sum_tile({row, heads.begin, rows.end}, p + filled * length);
      forward.tiles.write(forward.q, q_view, filled * kLanes, 0, kAllLanes);
      for (int view = 0; view < 2 && row + kLanes <= rows.end; ++view) {
        if (!kept.views[view].data) continue;
        const Vec* tile = view ? forward.q : p + filled * length;
        copy_floats(reinterpret_cast<const float*>(tile),
                    kept_tile(in, kept.views[view], row, heads.begin), k * kLanes);
      }
    }
    // The task after this one is usually the next head of the same rows.
    NextBlock next = row < rows.end         ? block_at(in, row, heads.begin)
                     : heads.end < in.heads ? block_at(in, rows.begin, heads.end)
                                            : block_at(in, row, 0);
    JointBlock{p, q_rows, filled, length, width, sums, next}.add(k);
  }
  for (int64_t i = 0; i < k; ++i) {
    for (int64_t j = 0; j < k; ++j) joint[i * k + j] = float(sums[i * width + j]);
  }
  return forward.tally;
}

}  // namespace fk::cpu::FK_LEVEL
