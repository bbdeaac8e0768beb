// The two passes over the rows of every loss that compares views.
#pragma once

#include "cpu/inverse_cross_entropy.h"
#include "cpu/joint.h"
#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

constexpr int64_t kBlockTiles = kJointBlock / kLanes;

inline int64_t scratch_bytes(int64_t classes, bool with_joint) {
  const int64_t length = Tiles::length(Layout(classes));
  const int64_t tiles = Tiles::kOwnTiles + 7 + (with_joint ? 2 * kBlockTiles : 0);
  return tiles * length * sizeof(Vec) + (with_joint ? length * length * sizeof(double) : 0);
}

// Which of a tile's rows exist, are read as views, and meet a negative.
struct PairLanes {
  LaneSet present, viewed, opposed;

  PairLanes(const Pair& pair, Layout layout, int64_t row, int64_t end)
      : present(layout.present(row, end)) {
    const auto counts = [&](int64_t each) { return pair.mask[each]; };
    const LaneSet counted = pair.mask ? layout.where(row, present, counts) : present;
    viewed = pair.positive.data && pair.negative.data ? present : counted;
    opposed = pair.negative.data ? counted : 0;
  }
};

inline void read_probabilities(const Pair& pair, const View& view, int64_t row, int64_t head,
                               LaneSet lanes, Tiles& tiles, Vec* tile, Ahead ahead) {
  tiles.read(view, row, head, lanes, tile);
  if (pair.from_logits) softmax(tile, tiles.layout, lanes, ahead);
}

// One view's share of a float32 (2, heads, batch, classes) tensor.
FK_INLINE View wide_view(const Pair& pair, const float* data, int which) {
  const int64_t head_size = pair.batch * pair.classes;
  return {const_cast<float*>(data) + which * pair.heads * head_size, Type::float32, pair.classes,
          head_size, 1};
}

// Where a full tile of probabilities waits for the second pass: within its rows' own gradients.
FK_INLINE float* kept_tile(const Pair& pair, const View& kept, int64_t row, int64_t head) {
  return static_cast<float*>(kept.data) + (row * pair.heads + head * kLanes) * pair.classes;
}

class PairForward {
 public:
  PairForward(const Pair& pair, const PairSums& out, const Kept& kept, void* scratch)
      : tiles(scratch, Layout(pair.classes)), pair_(pair), out_(out), kept_(kept) {}

  // Leaves the two views' probabilities in `p` and `q`.
  void sum_tile(int64_t row, int64_t end, int64_t head, Vec* p) {
    const Layout layout = tiles.layout;
    const PairLanes lanes(pair_, tiles.layout, row, end);
    const Labels labels(pair_.labels, row, lanes.present, layout);
    // With a joint, the inputs are fetched during its product.
    const auto ahead = [&](const View& view, const View& kept = {}) {
      return Ahead::slice(out_.joints ? kept : view, row, head, layout);
    };
    Vec losses{};
    tiles.read(pair_.anchor, row, head, lanes.viewed, p);
    const Vec picked = labels.lanes ? labels.pick(p) : Vec{};
    if (pair_.from_logits) {
      const Normaliser normaliser =
          softmax(p, layout, lanes.viewed, ahead(pair_.anchor, kept_.views[0]));
      if (labels.lanes) losses = labels.loss_of_logits(picked, normaliser);
    } else if (labels.lanes) {
      losses = labels.loss_of_probabilities(picked);
    }
    if (pair_.positive.data) {
      read_probabilities(pair_, pair_.positive, row, head, lanes.viewed, tiles, q,
                         ahead(pair_.positive, kept_.views[1]));
    }
    if (lanes.opposed) {
      tiles.read(pair_.negative, row, head, lanes.opposed, negative_);
      losses = pair_.positive.data
                   ? inverse_cross_entropy(TwoViews{p, q}, negative_, exps_, layout,
                                           pair_.from_logits, ahead(pair_.negative))
                   : inverse_cross_entropy(OneView{p}, negative_, exps_, layout, pair_.from_logits,
                                           ahead(pair_.negative));
      losses = select(lanes.opposed, losses);
    }
    tally.supervised += layout.total(losses);
    tally.supervised_count += layout.count(lanes.opposed | labels.lanes);
    for (int lane = 0; out_.rows && lane < layout.count(lanes.present); ++lane) {
      out_.rows[(row + lane) * pair_.heads + head] = losses[lane];
    }
    if (out_.probabilities) {
      tiles.write(p, wide_view(pair_, out_.probabilities, 0), row, head, lanes.present);
      tiles.write(q, wide_view(pair_, out_.probabilities, 1), row, head, lanes.present);
    }
  }

  Tiles tiles;
  Vec* const q = tiles.take();
  Tally tally{};

 private:
  const Pair& pair_;
  const PairSums& out_;
  const Kept& kept_;
  Vec* const negative_ = tiles.take();
  Vec* const exps_ = tiles.take();
};

// What the block of rows at `row` reads of one head.
inline NextBlock block_at(const Pair& pair, int64_t row, int64_t head) {
  NextBlock block;
  const View* const views[] = {&pair.anchor, &pair.positive};
  for (const View* view : views) {
    const int64_t size = bytes_of(view->type);
    block.add(*view, row * view->row_stride + head * view->head_stride, view->row_stride * size,
              pair.classes * size);
  }
  return block;
}

// With `joint`, the task has one head, and its share of J goes there.
inline Tally pair_sums(const Pair& pair, const PairSums& out, const Kept& kept, Task task,
                       float* joint, void* scratch) {
  PairForward forward(pair, out, kept, scratch);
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
  const int64_t k = pair.classes, length = Tiles::length(Layout(k)), width = round_up(k, kLanes);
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
                    kept_tile(pair, kept.views[view], row, heads.begin), k * kLanes);
      }
    }
    // The task after this one is usually the next head of the same rows.
    NextBlock next = row < rows.end           ? block_at(pair, row, heads.begin)
                     : heads.end < pair.heads ? block_at(pair, rows.begin, heads.end)
                                              : block_at(pair, row, 0);
    JointBlock{p, q_rows, filled, length, width, sums, next}.add(k);
  }
  for (int64_t i = 0; i < k; ++i) {
    for (int64_t j = 0; j < k; ++j) joint[i * k + j] = float(sums[i * width + j]);
  }
  return forward.tally;
}

class PairBackward {
 public:
  PairBackward(const Pair& pair, const Upstream& up, const PairGradients& out, const Kept& kept,
               void* scratch)
      : pair_(pair),
        up_(up),
        out_(out),
        kept_(kept),
        layout_(pair.classes),
        tiles_(scratch, layout_) {}

  void differentiate_rows(int64_t row, int64_t end) {
    // Every head's kept tile is taken out first, since a gradient overwrites parts of all.
    const int64_t size = pair_.heads * k_;
    bool is_kept[2];
    for (int view = 0; view < 2; ++view) {
      is_kept[view] = kept_.views[view].data && row + kLanes <= end;
      if (!is_kept[view]) continue;
      copy_floats(kept_tile(pair_, kept_.views[view], row, 0),
                  reinterpret_cast<float*>(taken_ + view * size), size * kLanes);
    }
    for (int64_t head = 0; head < pair_.heads; ++head) {
      p_ = is_kept[0] ? taken_ + head * k_ : own_p_;
      q_ = is_kept[1] ? taken_ + size + head * k_ : own_q_;
      differentiate_tile(row, end, head);
    }
  }

  Tally tally{};

 private:
  void differentiate_tile(int64_t row, int64_t end, int64_t head) {
    const PairLanes lanes(pair_, layout_, row, end);
    const auto ahead = [&](const View& view) { return Ahead::slice(view, row, head, layout_); };
    if (p_ == own_p_) {
      read_probabilities(pair_, pair_.anchor, row, head, lanes.viewed, tiles_, p_,
                         ahead(pair_.anchor));
    }
    if (pair_.two_views && q_ == own_q_) {
      read_probabilities(pair_, pair_.positive, row, head, lanes.viewed, tiles_, q_,
                         ahead(pair_.positive));
    }
    if (pair_.two_views) {
      pull_together(row, head, lanes.viewed, ahead(out_.anchor), ahead(out_.positive));
    }
    if (pair_.negative.data) push_apart(row, head, lanes);
    if (out_.anchor.data) {
      if (pair_.from_logits) softmax_backward(p_, by_p_, layout_);
      const Labels labels(pair_.labels, row, lanes.present, layout_);
      const float coefficient = labels.lanes ? supervised_coefficient(up_, 0, head) : 0.0f;
      if (pair_.from_logits) {
        labels.add_logit_gradient(p_, coefficient, by_p_);
      } else {
        labels.add_probability_gradient(p_, coefficient, by_p_);
      }
      write(by_p_, out_.anchor, row, head, lanes.viewed, lanes.present);
    }
    if (out_.positive.data) {
      if (pair_.from_logits) softmax_backward(q_, by_q_, layout_);
      write(by_q_, out_.positive, row, head, lanes.viewed, lanes.present);
    }
  }

  // Mutual information's gradients by p and q.
  void pull_together(int64_t row, int64_t head, LaneSet lanes, Ahead first, Ahead second) {
    const float coefficient = unsupervised_coefficient(up_, head);
    if (coefficient == 0 || !lanes) {
      tiles_.clear(by_p_);
      tiles_.clear(by_q_);
    } else if (out_.pulls) {
      tiles_.read(wide_view(pair_, out_.pulls, 1), row, head, lanes, by_p_);
      tiles_.read(wide_view(pair_, out_.pulls, 0), row, head, lanes, by_q_);
      for (int64_t c = 0; c < k_; ++c) by_p_[c] *= coefficient, by_q_[c] *= coefficient;
    } else {
      const float* coupling = coupling_of(up_.saved) + head * k_ * k_;
      pull({coupling, k_, coefficient, p_, q_, by_p_, by_q_}, first, second);
    }
  }

  // Inverse cross-entropy's gradients: adds those by p and q, and writes the negative's.
  void push_apart(int64_t row, int64_t head, const PairLanes& lanes) {
    Vec coefficient{};
    if (up_.supervised.row_stride == 0) {
      coefficient = select(lanes.opposed, splat(supervised_coefficient(up_, 0, head)));
    } else {
      for (int lane = 0; lane < kLanes; ++lane) {
        if (has(lanes.opposed, lane)) {
          coefficient[lane] = supervised_coefficient(up_, layout_.row_of(row, lane), head);
        }
      }
    }
    // A term that nothing uses is skipped, so its infinities cannot reach the other's gradient.
    const LaneSet used = lanes_not_zero(coefficient);
    const Ahead input = Ahead::slice(pair_.negative, row, head, layout_);
    const Ahead output = Ahead::slice(out_.negative, row, head, layout_);
    tiles_.read(pair_.negative, row, head, used, negative_);
    if (!pair_.positive.data) {
      const Vec losses = inverse_cross_entropy_backward(
          OneView{p_}, negative_, by_p_, spare_, layout_, pair_.from_logits, used, coefficient,
          input, output, Ahead::slice(out_.anchor, row, head, layout_));
      tally.supervised += layout_.total(select(used, losses));
    } else if (used) {
      const Vec losses =
          inverse_cross_entropy_backward(TwoViews{p_, q_}, negative_, by_mean_, spare_, layout_,
                                         pair_.from_logits, used, coefficient, input, output, {});
      tally.supervised += layout_.total(select(used, losses));
      add_half(by_mean_, by_p_, by_q_, k_);
    }
    if (out_.negative.data) tiles_.write(negative_, out_.negative, row, head, lanes.present);
  }

  static void add_half(const Vec* from, Vec* first, Vec* second, int64_t vectors) {
#pragma GCC unroll 2
    for (int64_t c = 0; c < vectors; ++c) {
      const Vec shared = from[c];
      first[c] += 0.5f * shared;
      second[c] += 0.5f * shared;
    }
  }

  // Masked rows get exact zeros, even beside a NaN coupling.
  void write(Vec* gradient, const View& view, int64_t row, int64_t head, LaneSet counted,
             LaneSet present) {
    for (int64_t c = 0; counted != present && c < k_; ++c) {
      gradient[c] = select(counted, gradient[c]);
    }
    tiles_.write(gradient, view, row, head, present);
  }

  const Pair& pair_;
  const Upstream& up_;
  const PairGradients& out_;
  const Kept& kept_;
  const Layout layout_;
  const int64_t k_ = layout_.vectors;
  Tiles tiles_;
  Vec *const own_p_ = tiles_.take(), *const own_q_ = tiles_.take();
  Vec *p_ = own_p_, *q_ = own_q_, *const negative_ = tiles_.take();
  Vec *const by_p_ = tiles_.take(), *const by_q_ = tiles_.take();
  Vec *const by_mean_ = tiles_.take(), *const spare_ = tiles_.take();
  Vec* const taken_ = tiles_.take(0);
};

inline Tally pair_gradients(const Pair& pair, const Upstream& up, const PairGradients& out,
                            const Kept& kept, Span rows, void* scratch) {
  PairBackward backward(pair, up, out, kept, scratch);
  for (int64_t row = rows.begin; row < rows.end; row += Layout(pair.classes).rows()) {
    backward.differentiate_rows(row, rows.end);
  }
  return backward.tally;
}

}  // namespace fk::cpu::FK_LEVEL
