// The second pass over the rows: the gradients of the views.
#pragma once

#include "cpu/pair.h"

namespace fk::cpu::FK_LEVEL {

class PairBackward {
 public:
  PairBackward(const Inputs& in, const Backward& call, const Kept& kept, void* scratch)
      : in_(in), call_(call), kept_(kept), layout_(in.classes), tiles_(scratch, layout_) {}

  void differentiate_rows(int64_t row, int64_t end) {
    // Every head's kept tile is taken out first, since a gradient overwrites parts of all.
    const int64_t size = in_.heads * k_;
    bool is_kept[2];
    for (int view = 0; view < 2; ++view) {
      is_kept[view] = kept_.views[view].data && row + kLanes <= end;
      if (!is_kept[view]) continue;
      copy_floats(kept_tile(in_, kept_.views[view], row, 0),
                  reinterpret_cast<float*>(taken_ + view * size), size * kLanes);
    }
    for (int64_t head = 0; head < in_.heads; ++head) {
      p_ = is_kept[0] ? taken_ + head * k_ : own_p_;
      q_ = is_kept[1] ? taken_ + size + head * k_ : own_q_;
      differentiate_tile(row, end, head);
    }
  }

  Tally tally{};

 private:
  void differentiate_tile(int64_t row, int64_t end, int64_t head) {
    const PairLanes lanes(in_, layout_, row, end);
    const auto ahead = [&](const View& view) { return Ahead::slice(view, row, head, layout_); };
    if (p_ == own_p_) {
      read_probabilities(in_, in_.anchor, row, head, lanes.viewed, tiles_, p_, ahead(in_.anchor));
    }
    if (has_joint(in_.kind) && q_ == own_q_) {
      read_probabilities(in_, in_.positive, row, head, lanes.viewed, tiles_, q_,
                         ahead(in_.positive));
    }
    if (has_joint(in_.kind)) {
      differentiate_information(row, head, lanes.viewed, ahead(out_.anchor), ahead(out_.positive));
    }
    if (has_negative(in_.kind)) differentiate_inverse(row, head, lanes);
    if (out_.anchor.data) {
      if (in_.from_logits) softmax_backward(p_, by_p_, layout_);
      const Labels labels(in_.labels, row, lanes.present, layout_);
      const float coefficient =
          labels.lanes ? supervised_coefficient(grad_outputs_, 0, head) : 0.0f;
      if (in_.from_logits) {
        labels.add_logit_gradient(p_, coefficient, by_p_);
      } else {
        labels.add_probability_gradient(p_, coefficient, by_p_);
      }
      write(by_p_, out_.anchor, row, head, lanes.viewed, lanes.present);
    }
    if (out_.positive.data) {
      if (in_.from_logits) softmax_backward(q_, by_q_, layout_);
      write(by_q_, out_.positive, row, head, lanes.viewed, lanes.present);
    }
  }

  // Mutual information's gradients by p and q.
  void differentiate_information(int64_t row, int64_t head, LaneSet lanes, Ahead first,
                                 Ahead second) {
    const float coefficient = unsupervised_coefficient(grad_outputs_, head);
    if (coefficient == 0 || !lanes) {
      tiles_.clear(by_p_);
      tiles_.clear(by_q_);
    } else if (in_.classes > kWidestJoint) {
      for (int view = 0; view < 2; ++view) {
        Vec* by_view = view ? by_q_ : by_p_;
        const float* given = call_.grad_probs[view];
        tiles_.read(in_.contiguous(given), row, head, given ? lanes : 0, by_view);
        for (int64_t c = 0; c < k_; ++c) by_view[c] *= coefficient;
      }
    } else {
      const float* coupling = coupling_of(grad_outputs_.saved) + head * k_ * k_;
      multiply_coupling({coupling, k_, coefficient, p_, q_, by_p_, by_q_}, first, second);
    }
  }

  // Inverse cross-entropy's gradients: adds those by p and q, and writes the negative's.
  void differentiate_inverse(int64_t row, int64_t head, const PairLanes& lanes) {
    Vec coefficient{};
    if (grad_outputs_.supervised.row_stride == 0) {
      coefficient = select(lanes.opposed, splat(supervised_coefficient(grad_outputs_, 0, head)));
    } else {
      for (int lane = 0; lane < kLanes; ++lane) {
        if (has(lanes.opposed, lane)) {
          coefficient[lane] =
              supervised_coefficient(grad_outputs_, layout_.row_of(row, lane), head);
        }
      }
    }
    // A term that nothing uses is skipped, so its infinities cannot reach the other's gradient.
    const LaneSet used = lanes_not_zero(coefficient);
    const Ahead input = Ahead::slice(in_.negative, row, head, layout_);
    const Ahead output = Ahead::slice(out_.negative, row, head, layout_);
    tiles_.read(in_.negative, row, head, used, negative_);
    if (!has_joint(in_.kind)) {
      const Vec losses = inverse_cross_entropy_backward(
          OneView{p_}, negative_, by_p_, spare_, layout_, in_.from_logits, used, coefficient, input,
          output, Ahead::slice(out_.anchor, row, head, layout_));
      tally.supervised += layout_.total(select(used, losses));
    } else if (used) {
      const Vec losses =
          inverse_cross_entropy_backward(TwoViews{p_, q_}, negative_, by_mean_, spare_, layout_,
                                         in_.from_logits, used, coefficient, input, output, {});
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

  const Inputs& in_;
  const Backward& call_;
  const GradOutputs& grad_outputs_ = call_.grad_outputs;
  const Gradients& out_ = call_.gradients;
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

inline Tally pair_gradients(const Inputs& in, const Backward& call, const Kept& kept, Span rows,
                            void* scratch) {
  PairBackward backward(in, call, kept, scratch);
  for (int64_t row = rows.begin; row < rows.end; row += Layout(in.classes).rows()) {
    backward.differentiate_rows(row, rows.end);
  }
  return backward.tally;
}

}  // namespace fk::cpu::FK_LEVEL
