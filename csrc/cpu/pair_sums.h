// The first pass over the rows: their losses, and each head's joint.
#pragma once

#include "cpu/pair.h"

namespace fk::cpu::FK_LEVEL {

class PairForward {
 public:
  PairForward(const Inputs& in, const Sums& out, const Kept& kept, void* scratch)
      : tiles(scratch, Layout(in.classes)), in_(in), out_(out), kept_(kept) {}

  // Leaves the two views' probabilities in `p` and `q`.
  void sum_tile(int64_t row, int64_t end, int64_t head, Vec* p) {
    const Layout layout = tiles.layout;
    const PairLanes lanes(in_, tiles.layout, row, end);
    const Labels labels(in_.labels, row, lanes.present, layout);
    // With a joint, the inputs are fetched during its product.
    const auto ahead = [&](const View& view, const View& kept = {}) {
      return Ahead::slice(out_.joints ? kept : view, row, head, layout);
    };
    Vec losses{};
    tiles.read(in_.anchor, row, head, lanes.viewed, p);
    const Vec picked = labels.lanes ? labels.pick(p) : Vec{};
    if (in_.from_logits) {
      const Normaliser normaliser =
          softmax(p, layout, lanes.viewed, ahead(in_.anchor, kept_.views[0]));
      if (labels.lanes) losses = labels.loss_of_logits(picked, normaliser);
    } else if (labels.lanes) {
      losses = labels.loss_of_probabilities(picked);
    }
    if (has_joint(in_.kind)) {
      read_probabilities(in_, in_.positive, row, head, lanes.viewed, tiles, q,
                         ahead(in_.positive, kept_.views[1]));
    }
    if (lanes.opposed) {
      tiles.read(in_.negative, row, head, lanes.opposed, negative_);
      losses = has_joint(in_.kind) ? inverse_cross_entropy(TwoViews{p, q}, negative_, exps_, layout,
                                                           in_.from_logits, ahead(in_.negative))
                                   : inverse_cross_entropy(OneView{p}, negative_, exps_, layout,
                                                           in_.from_logits, ahead(in_.negative));
      losses = select(lanes.opposed, losses);
    }
    tally.supervised += layout.total(losses);
    tally.supervised_count += layout.count(lanes.opposed | labels.lanes);
    for (int lane = 0; out_.rows && lane < layout.count(lanes.present); ++lane) {
      out_.rows[(row + lane) * in_.heads + head] = losses[lane];
    }
    if (out_.intermediate) {
      tiles.write(p, in_.probabilities(out_.intermediate, 0), row, head, lanes.present);
      tiles.write(q, in_.probabilities(out_.intermediate, 1), row, head, lanes.present);
    }
  }

  Tiles tiles;
  Vec* const q = tiles.take();
  Tally tally{};

 private:
  const Inputs& in_;
  const Sums& out_;
  const Kept& kept_;
  Vec* const negative_ = tiles.take();
  Vec* const exps_ = tiles.take();
};

// What the block of rows at `row` reads of one head.
inline NextBlock block_at(const Inputs& in, int64_t row, int64_t head) {
  NextBlock block;
  const View* const views[] = {&in.anchor, &in.positive};
  for (const View* view : views) {
    const int64_t size = bytes_of(view->type);
    block.add(*view, row * view->row_stride + head * view->head_stride, view->row_stride * size,
              in.classes * size);
  }
  return block;
}

// With `joint`, the task has one head, and its share of J goes there.
inline Tally pair_sums(const Inputs& in, const Sums& out, const Kept& kept, Task task, float* joint,
                       void* scratch) {
  PairForward forward(in, out, kept, scratch);
  const auto [rows, heads] = task;
  if (!joint) {
    Vec* p = forward.tiles.take();
    for (int64_t row = rows.begin; row < rows.end; row += forward.tiles.layout.rows()) {
      for (int64_t head = heads.begin; head < heads.end; ++head) {
        forward.sum_tile(row, rows.end, head, p);
      }
    }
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
      forward.sum_tile(row, rows.end, heads.begin, p + filled * length);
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
