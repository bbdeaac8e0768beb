// The second pass over the rows: the gradients of the views.
#pragma once

#include "cpu/pair.h"

namespace fk::cpu::FK_LEVEL {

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
