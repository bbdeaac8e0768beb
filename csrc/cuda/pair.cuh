// One row and head of a loss with a joint: its supervised term, and its gradients.
#pragma once

#include "cuda/inverse_cross_entropy.cuh"
#include "cuda/softmax.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {

// A tile has a buffer for each view.
enum Buffer : int { kAnchor, kPositive, kNegative, kViews };

template <int kSlots>
class PairRow {
 public:
  using Values = Row<kSlots>;

  // Asks for the tile's rows of two views, and of the negative if there is one.
  FK_DEVICE PairRow(const Inputs& in, const Classes<kSlots>& classes, const Tile& tile,
                    const View& anchor, const View& positive)
      : in_(in), classes_(classes), tile_(tile), label_(in, tile.row, tile.is_present) {
    views_[kAnchor] = tile.load(anchor, kAnchor);
    views_[kPositive] = tile.load(positive, kPositive);
    views_[kNegative] = has_negative(in.kind) ? tile.load(in.negative, kNegative) : Staged{};
    const bool is_counted = tile.is_present && (!in.mask || in.mask[tile.row]);
    is_viewed_ = has_negative(in.kind) ? tile.is_present : is_counted;
    is_opposed_ = has_negative(in.kind) && is_counted;
  }

  // A view's probabilities, or zeros for a row outside the joint.
  FK_DEVICE Values probabilities(Buffer view, bool from_logits,
                                 Normaliser* normaliser = nullptr) const {
    Values row = classes_.read(views_[view], is_viewed_, from_logits);
    if (!from_logits) return row;
    const Normaliser found = softmax(classes_, row, is_viewed_);
    if (normaliser) *normaliser = found;
    return row;
  }

  // Calls take(view, probabilities) for both views, and adds the supervised loss to the tally.
  template <class Take>
  FK_DEVICE void sum(Tally& tally, Take take) const {
    const float picked = label_.pick(views_[kAnchor]);
    Normaliser normaliser{};
    Values p = probabilities(kAnchor, in_.from_logits, &normaliser);
    take(kAnchor, p);
    const Values q = probabilities(kPositive, in_.from_logits);
    take(kPositive, q);
    const bool is_first = classes_.group.lane == 0;
    if (has_negative(in_.kind)) {
      p = mean(p, q);
      Values u = classes_.read(views_[kNegative], is_opposed_, in_.from_logits);
      oppose(classes_, p, u, in_.from_logits, false, 0, [](const Values&) {});
      const float loss = classes_.own_sum([&](int slot) { return p[slot] * u[slot]; });
      if (is_opposed_) add(tally, {loss, double(is_first), 0, 0});
    } else if (label_.is_given && is_first) {
      const float loss = in_.from_logits ? label_.loss_of_logit(picked, normaliser)
                                         : label_.loss_of_probability(picked);
      add(tally, {loss, 1, 0, 0});
    }
  }

  // The loss is linear in p, so two views share one pass as their mean.
  FK_DEVICE Values mean(const Values& p, const Values& q) const {
    Values both;
    classes_.each([&](int slot) { both[slot] = 0.5f * (p[slot] + q[slot]); });
    return both;
  }

  // Writes the negative's gradient, and returns its term's gradient by either view's probabilities.
  FK_DEVICE Values differentiate_negative(const Backward& call, const Values& mean) const {
    const float coefficient = is_opposed_ ? supervised_coefficient(call.grad_outputs, 0, 0) : 0.0f;
    const View& out = call.gradients.negative;
    Values u = classes_.read(views_[kNegative], is_opposed_, in_.from_logits);
    oppose(classes_, mean, u, in_.from_logits, out.data, coefficient,
           [&](const Values& gradient) { tile_.store(classes_, gradient, out, kNegative); });
    classes_.each([&](int slot) { u[slot] *= 0.5f * coefficient; });
    classes_.clear_unless(coefficient != 0, u);
    return u;
  }

  // Writes a view's gradient. `by_p` comes as its partner times the coupling matrix.
  FK_DEVICE void differentiate_view(const Backward& call, Buffer view, const Values& p, Values by_p,
                                    const Values& by_supervised) const {
    // A term that nothing uses is skipped, so its NaN cannot reach the other's gradient.
    const float together = unsupervised_coefficient(call.grad_outputs, tile_.head);
    classes_.clear_unless(together != 0, by_p);
    classes_.each([&](int slot) { by_p[slot] = together * by_p[slot] + by_supervised[slot]; });
    if (in_.from_logits) softmax_backward(classes_, p, by_p);
    if (view == kAnchor && label_.is_given) {
      const float coefficient = supervised_coefficient(call.grad_outputs, 0, 0);
      label_.add_gradient(classes_, p, in_.from_logits, coefficient, by_p);
    }
    classes_.clear_unless(is_viewed_, by_p);
    tile_.store(classes_, by_p, gradient_of(call, view), view);
  }

  static FK_DEVICE View gradient_of(const Backward& call, Buffer view) {
    View out = call.gradients.anchor;
    if (view == kPositive) out.data = call.gradients.positive.data;
    return out;
  }

 private:
  const Inputs& in_;
  const Classes<kSlots>& classes_;
  const Tile tile_;
  const Label label_;
  Staged views_[kViews];
  bool is_viewed_, is_opposed_;
};

// Up to Backend::widest_joint classes, the kernels multiply too.
int64_t joint_parts(const Inputs&);
void sum_joint(Place, const Inputs&, const Sums&);
void differentiate_joint(Place, const Inputs&, const Backward&);

Grid wide_grid(const Inputs&);
void sum_wide(Place, const Inputs&, const Sums&);
void differentiate_wide(Place, const Inputs&, const Backward&);

}  // namespace fk::cuda
