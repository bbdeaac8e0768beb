// The two passes over the rows of every loss that compares views.
#pragma once

#include "cpu/inverse_cross_entropy.h"
#include "cpu/joint.h"
#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

constexpr int64_t kBlockTiles = kJointBlock / kLanes;

inline int64_t scratch_bytes(int64_t classes, bool with_joint) {
  const int64_t length = Tiles::length(classes);
  const int64_t tiles = Tiles::kOwnTiles + 7 + (with_joint ? 2 * kBlockTiles : 0);
  return tiles * length * sizeof(Vec) + (with_joint ? length * length * sizeof(double) : 0);
}

// Which of a tile's rows exist, are read as views, and meet a negative.
struct PairLanes {
  LaneSet present, viewed, opposed;

  PairLanes(const Pair& pair, int64_t row, int64_t end) : present(lanes_before(end, row)) {
    const LaneSet counted =
        pair.mask ? lanes_where(present, [&](int lane) { return pair.mask[row + lane]; }) : present;
    viewed = pair.positive.data && pair.negative.data ? present : counted;
    opposed = pair.negative.data ? counted : 0;
  }
};

inline void read_probabilities(const Pair& pair, const View& view, int64_t row, int64_t head,
                               LaneSet lanes, Tiles& tiles, Vec* tile, Ahead ahead) {
  tiles.read(view, row, head, lanes, tile);
  if (pair.from_logits) softmax(tile, pair.classes, lanes, ahead);
}

// One view's share of a float32 (2, heads, batch, classes) tensor.
FK_INLINE View wide_view(const Pair& pair, const float* data, int which) {
  const int64_t head_size = pair.batch * pair.classes;
  return {const_cast<float*>(data) + which * pair.heads * head_size, Type::float32, pair.classes,
          head_size, 1};
}

class PairForward {
 public:
  PairForward(const Pair& pair, const PairSums& out, void* scratch)
      : tiles(scratch, pair.classes), pair_(pair), out_(out) {}

  // Leaves the two views' probabilities in `p` and `q`.
  void sum_tile(int64_t row, int64_t end, int64_t head, Vec* p) {
    const int64_t k = pair_.classes;
    const PairLanes lanes(pair_, row, end);
    const Labels labels(pair_.labels, row, lanes.present);
    const auto ahead = [&](const View& view) {
      return out_.joints ? Ahead::runs(view, row, head) : Ahead::slice(view, row, head, k);
    };
    Vec losses{};
    tiles.read(pair_.anchor, row, head, lanes.viewed, p);
    const Vec picked = labels.lanes ? labels.pick(p) : Vec{};
    if (pair_.from_logits) {
      const Normaliser normaliser = softmax(p, k, lanes.viewed, ahead(pair_.anchor));
      if (labels.lanes) losses = labels.loss_of_logits(picked, normaliser);
    } else if (labels.lanes) {
      losses = labels.loss_of_probabilities(picked);
    }
    if (pair_.positive.data) {
      read_probabilities(pair_, pair_.positive, row, head, lanes.viewed, tiles, q,
                         ahead(pair_.positive));
    }
    if (lanes.opposed) {
      tiles.read(pair_.negative, row, head, lanes.opposed, negative_);
      losses = pair_.positive.data
                   ? inverse_cross_entropy(TwoViews{p, q}, negative_, exps_, k, pair_.from_logits,
                                           ahead(pair_.negative))
                   : inverse_cross_entropy(OneView{p}, negative_, exps_, k, pair_.from_logits,
                                           ahead(pair_.negative));
      losses = select(lanes.opposed, losses);
    }
    tally.supervised += sum_lanes(losses);
    tally.supervised_count += __builtin_popcount(lanes.opposed | labels.lanes);
    for (int lane = 0; out_.rows && has(lanes.present, lane); ++lane) {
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
  Vec* const negative_ = tiles.take();
  Vec* const exps_ = tiles.take();
};

// With `joint`, the task has one head, and its share of J goes there.
inline Tally pair_sums(const Pair& pair, const PairSums& out, Task task, float* joint,
                       void* scratch) {
  PairForward forward(pair, out, scratch);
  const auto [rows, heads] = task;
  if (!joint) {
    Vec* p = forward.tiles.take();
    for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
      for (int64_t head = heads.begin; head < heads.end; ++head) {
        forward.sum_tile(row, rows.end, head, p);
      }
    }
    return forward.tally;
  }
  const int64_t k = pair.classes, length = Tiles::length(k), width = round_up(k, kLanes);
  Vec* p = forward.tiles.take(kBlockTiles);
  float* q_rows = reinterpret_cast<float*>(forward.tiles.take(kBlockTiles));
  double* sums = reinterpret_cast<double*>(forward.tiles.take(0));
  const View q_view{q_rows, Type::float32, width, 0, 1};
  for (int64_t n = 0; n < round_up(k, kJointRows) * width; ++n) sums[n] = 0;
  for (int64_t row = rows.begin; row < rows.end;) {
    int64_t filled = 0;
    for (; filled < kBlockTiles && row < rows.end; ++filled, row += kLanes) {
      forward.sum_tile(row, rows.end, heads.begin, p + filled * length);
      forward.tiles.write(forward.q, q_view, filled * kLanes, 0, kAllLanes);
    }
    JointBlock{p, q_rows, filled, length, width, sums}.add(k);
  }
  for (int64_t i = 0; i < k; ++i) {
    for (int64_t j = 0; j < k; ++j) joint[i * k + j] = float(sums[i * width + j]);
  }
  return forward.tally;
}

class PairBackward {
 public:
  PairBackward(const Pair& pair, const Upstream& up, const PairGradients& out, void* scratch)
      : pair_(pair), up_(up), out_(out), k_(pair.classes), tiles_(scratch, k_) {}

  void differentiate_tile(int64_t row, int64_t end, int64_t head) {
    const PairLanes lanes(pair_, row, end);
    const auto ahead = [&](const View& view) { return Ahead::slice(view, row, head, k_); };
    read_probabilities(pair_, pair_.anchor, row, head, lanes.viewed, tiles_, p_,
                       ahead(pair_.anchor));
    if (pair_.two_views) {
      read_probabilities(pair_, pair_.positive, row, head, lanes.viewed, tiles_, q_,
                         ahead(pair_.positive));
      pull_together(row, head, lanes.viewed);
    }
    if (pair_.negative.data) push_apart(row, head, lanes);
    if (out_.anchor.data) {
      if (pair_.from_logits) softmax_backward(p_, by_p_, k_, ahead(out_.anchor));
      const Labels labels(pair_.labels, row, lanes.present);
      const float coefficient = labels.lanes ? supervised_coefficient(up_, 0, head) : 0.0f;
      if (pair_.from_logits) {
        labels.add_logit_gradient(p_, coefficient, k_, by_p_);
      } else {
        labels.add_probability_gradient(p_, coefficient, by_p_);
      }
      write(by_p_, out_.anchor, row, head, lanes.viewed, lanes.present);
    }
    if (out_.positive.data) {
      if (pair_.from_logits) softmax_backward(q_, by_q_, k_, ahead(out_.positive));
      write(by_q_, out_.positive, row, head, lanes.viewed, lanes.present);
    }
  }

  Tally tally{};

 private:
  // Mutual information's gradients by p and q.
  void pull_together(int64_t row, int64_t head, LaneSet lanes) {
    const float coefficient = unsupervised_coefficient(up_, head);
    if (coefficient == 0 || !lanes) {
      tiles_.clear(by_p_);
      tiles_.clear(by_q_);
    } else if (out_.pulls) {
      tiles_.read(wide_view(pair_, out_.pulls, 1), row, head, lanes, by_p_);
      tiles_.read(wide_view(pair_, out_.pulls, 0), row, head, lanes, by_q_);
      for (int64_t c = 0; c < k_; ++c) by_p_[c] *= coefficient, by_q_[c] *= coefficient;
    } else {
      pull(coupling_of(up_.saved) + head * k_ * k_, k_, coefficient, p_, q_, by_p_, by_q_);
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
          coefficient[lane] = supervised_coefficient(up_, row + lane, head);
        }
      }
    }
    // A term that nothing uses is skipped, so its infinities cannot reach the other's gradient.
    const LaneSet used = lanes_not_zero(coefficient);
    const Ahead input = Ahead::slice(pair_.negative, row, head, k_);
    const Ahead output = Ahead::slice(out_.negative, row, head, k_);
    tiles_.read(pair_.negative, row, head, used, negative_);
    if (!pair_.positive.data) {
      const Vec losses =
          inverse_cross_entropy_backward(OneView{p_}, negative_, by_p_, spare_, k_,
                                         pair_.from_logits, used, coefficient, input, output);
      tally.supervised += sum_lanes(select(used, losses));
    } else if (used) {
      inverse_cross_entropy_backward(TwoViews{p_, q_}, negative_, by_mean_, spare_, k_,
                                     pair_.from_logits, used, coefficient, input, output);
      for (int64_t c = 0; c < k_; ++c) {
        by_p_[c] += 0.5f * by_mean_[c];
        by_q_[c] += 0.5f * by_mean_[c];
      }
    }
    if (out_.negative.data) tiles_.write(negative_, out_.negative, row, head, lanes.present);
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
  const int64_t k_;
  Tiles tiles_;
  Vec *const p_ = tiles_.take(), *const q_ = tiles_.take(), *const negative_ = tiles_.take();
  Vec *const by_p_ = tiles_.take(), *const by_q_ = tiles_.take();
  Vec *const by_mean_ = tiles_.take(), *const spare_ = tiles_.take();
};

inline Tally pair_gradients(const Pair& pair, const Upstream& up, const PairGradients& out,
                            Span rows, void* scratch) {
  PairBackward backward(pair, up, out, scratch);
  for (int64_t row = rows.begin; row < rows.end; row += kLanes) {
    for (int64_t head = 0; head < pair.heads; ++head) {
      backward.differentiate_tile(row, rows.end, head);
    }
  }
  return backward.tally;
}

}  // namespace fk::cpu::FK_LEVEL
