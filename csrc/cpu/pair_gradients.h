// The second pass over the rows: the gradients of the views.
#pragma once

#include "cpu/pair.h"

namespace fk::cpu::FK_LEVEL {

class PairBackward {
 public:
  PairBackward(const Inputs& in, const Backward& call, const Kept& kept, void* scratch)
      : in_(in), call_(call), kept_(kept), layout_(in.classes), tiles_(scratch, layout_) {}

  void differentiate(Spot at) {
    // Every head's kept tile is taken out first, since a gradient overwrites parts of all.
    const int64_t size = in_.heads * k_;
    bool is_kept[2];
    for (int view = 0; view < 2; ++view) {
      is_kept[view] = kept_.views[view].data && at.row + kLanes <= at.end;
      if (!is_kept[view] || at.head > 0) continue;
      copy_floats(kept_tile(in_, kept_.views[view], at.row, 0),
                  reinterpret_cast<float*>(taken_ + view * size), size * kLanes);
    }
    p_ = is_kept[0] ? taken_ + at.head * k_ : own_p_;
    q_ = is_kept[1] ? taken_ + size + at.head * k_ : own_q_;
    differentiate_tile(at);
  }

  Tally tally{};

 private:
  void differentiate_tile(Spot at) {
    const PairLanes lanes(in_, layout_, at);
    if (p_ == own_p_) {
      anchor_.read(at, lanes.viewed, p_);
      if (in_.from_logits) softmax(p_, layout_, lanes.viewed, anchor_.ahead(at));
    }
    if (has_joint(in_.kind) && q_ == own_q_) {
      positive_.read(at, lanes.viewed, q_);
      if (in_.has_positive_logits()) softmax(q_, layout_, lanes.viewed, positive_.ahead(at));
    }
    if (has_joint(in_.kind)) differentiate_information(at, lanes.viewed);
    if (has_negative(in_.kind)) differentiate_inverse(at, lanes);
    // Masked rows get exact zeros, even beside a NaN coupling.
    if (out_.anchor.data) {
      if (in_.from_logits) softmax_backward(p_, by_p_, layout_);
      const Labels labels(in_, lanes, layout_);
      const float coefficient = labels.lanes ? supervised_coefficient(grad_outputs_, 0, 0) : 0.0f;
      if (in_.from_logits) {
        labels.add_logit_gradient(p_, coefficient, by_p_);
      } else {
        labels.add_probability_gradient(p_, coefficient, by_p_);
      }
      by_anchor_.write(by_p_, at, lanes.present, lanes.viewed);
    }
    if (out_.positive.data) {
      if (in_.from_logits) softmax_backward(q_, by_q_, layout_);
      by_positive_.write(by_q_, at, lanes.present, lanes.viewed);
    }
  }

  // Mutual information's gradients by p and q.
  void differentiate_information(Spot at, LaneSet lanes) {
    const float coefficient = unsupervised_coefficient(grad_outputs_, at.head);
    if (coefficient == 0 || !lanes) {
      tiles_.clear(by_p_);
      tiles_.clear(by_q_);
    } else if (call_.intermediate) {
      for (int view = 0; view < 2; ++view) {
        Vec* by_view = view ? by_q_ : by_p_;
        grad_probs_[view].read(at, call_.grad_probs[view] ? lanes : 0, by_view);
        for (int64_t c = 0; c < k_; ++c) by_view[c] *= coefficient;
      }
    } else {
      const float* coupling = coupling_of(grad_outputs_.saved) + in_.joint_of(at.head) * k_ * k_;
      const CouplingProduct product{coupling, k_, coefficient, p_, q_, by_p_, by_q_};
      if (in_.kind == Kind::window) return multiply_positive(product, positive_.ahead(at));
      multiply_coupling(product, by_anchor_.ahead(at), by_positive_.ahead(at));
    }
  }

  // Inverse cross-entropy's gradients: adds those by p and q, and writes the negative's.
  void differentiate_inverse(Spot at, const PairLanes& lanes) {
    Vec coefficient{};
    if (grad_outputs_.supervised.row_stride == 0) {
      coefficient = select(lanes.opposed, splat(supervised_coefficient(grad_outputs_, 0, at.head)));
    } else {
      for (int lane = 0; lane < kLanes; ++lane) {
        if (has(lanes.opposed, lane)) {
          coefficient[lane] =
              supervised_coefficient(grad_outputs_, layout_.row_of(at.row, lane), at.head);
        }
      }
    }
    // A term that nothing uses is skipped, so its infinities cannot reach the other's gradient.
    const LaneSet used = lanes_not_zero(coefficient);
    const Ahead input = negative_.ahead(at), output = by_negative_.ahead(at);
    negative_.read(at, used, other_);
    if (!has_joint(in_.kind)) {
      const Vec losses = inverse_cross_entropy_backward(OneView{p_}, other_, by_p_, spare_, layout_,
                                                        in_.from_logits, used, coefficient, input,
                                                        output, by_anchor_.ahead(at));
      tally.supervised += layout_.total(select(used, losses));
    } else if (used) {
      const Vec losses =
          inverse_cross_entropy_backward(TwoViews{p_, q_}, other_, by_mean_, spare_, layout_,
                                         in_.from_logits, used, coefficient, input, output, {});
      tally.supervised += layout_.total(select(used, losses));
      add_half(by_mean_, by_p_, by_q_, k_);
    }
    if (out_.negative.data) by_negative_.write(other_, at, lanes.present, lanes.present);
  }

  static void add_half(const Vec* from, Vec* first, Vec* second, int64_t vectors) {
#pragma GCC unroll 2
    for (int64_t c = 0; c < vectors; ++c) {
      const Vec shared = from[c];
      first[c] += 0.5f * shared;
      second[c] += 0.5f * shared;
    }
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
  Vec *p_ = own_p_, *q_ = own_q_, *const other_ = tiles_.take();
  Vec *const by_p_ = tiles_.take(), *const by_q_ = tiles_.take();
  Vec *const by_mean_ = tiles_.take(), *const spare_ = tiles_.take();
  Stream anchor_{tiles_, in_, in_.anchor}, by_anchor_{tiles_, in_, out_.anchor};
  Stream positive_{tiles_, in_, in_.positive}, by_positive_{tiles_, in_, out_.positive};
  Stream negative_{tiles_, in_, in_.negative}, by_negative_{tiles_, in_, out_.negative};
  Stream grad_probs_[2] = {{tiles_, in_, in_.contiguous(call_.grad_probs[0])},
                           {tiles_, in_, in_.contiguous(call_.grad_probs[1])}};
  Vec* const taken_ = tiles_.take(0);
};

inline Tally pair_gradients(const Inputs& in, const Backward& call, const Kept& kept, Span rows,
                            void* scratch) {
  PairBackward backward(in, call, kept, scratch);
  for_tiles(in, Layout(in.classes), rows, [&](Spot at) { backward.differentiate(at); });
  return backward.tally;
}

}  // namespace fk::cpu::FK_LEVEL
