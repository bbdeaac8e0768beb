// One row and head of a loss with a joint: its supervised term, and its gradients.
#pragma once

#include "cuda/inverse_cross_entropy.cuh"
#include "cuda/row_pass.cuh"
#include "cuda/softmax.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {

// A tile has a buffer for each view.
enum Buffer : int { kAnchor, kPositive, kNegative, kViews };

// The views, and where their probabilities or gradients go.
struct PairOperands {
  Operand in[kViews], out[kViews];

  PairOperands(const Inputs& given, const Gradients& gradients, const RowPlan& plan, int64_t heads)
      : in{{given.anchor, plan, heads},
           {given.positive, plan, heads},
           {given.negative, plan, heads}},
        out{{gradients.anchor, plan, heads},
            {gradients.positive, plan, heads},
            {gradients.negative, plan, heads}} {}
};

FK_DEVICE Coefficients coefficients_of(const GradOutputs& given, int64_t head) {
  return {supervised_coefficient(given, 0, 0), unsupervised_coefficient(given, head)};
}

template <int kSlots>
class PairRow {
 public:
  using Values = Row<kSlots>;

  // Asks for the tile's rows of two views, and of the negative if there is one.
  FK_DEVICE PairRow(const Inputs& in, const PairOperands& views, const Tile<kSlots>& tile)
      : in_(in), views_(views), tile_(tile), label_(in, tile.entry(in), tile.counts(in)) {
    rows_[kAnchor] = tile.load(views.in[kAnchor], kAnchor);
    rows_[kPositive] = tile.load(views.in[kPositive], kPositive);
    rows_[kNegative] = tile.load(views.in[kNegative], kNegative);
    const bool is_counted = tile.counts(in);
    is_viewed_ = has_negative(in.kind) ? tile.is_present() : is_counted;
    is_opposed_ = has_negative(in.kind) && is_counted;
  }

  // A view's probabilities, or zeros for a row outside the joint.
  FK_DEVICE Values probabilities(Buffer view, bool from_logits,
                                 Normaliser* normaliser = nullptr) const {
    Values row = classes_.read(rows_[view], is_viewed_, from_logits);
    if (!from_logits) return row;
    const Normaliser found = softmax(classes_, row, is_viewed_);
    if (normaliser) *normaliser = found;
    return row;
  }

  // Calls take(view, probabilities) for both views, and adds the supervised loss to the tally.
  template <class Take>
  FK_DEVICE void sum(Tally& tally, Take take) const {
    const float picked = label_.pick(rows_[kAnchor]);
    Normaliser normaliser{};
    Values p = probabilities(kAnchor, in_.from_logits, &normaliser);
    take(kAnchor, p);
    const Values q = probabilities(kPositive, in_.has_positive_logits());
    take(kPositive, q);
    const bool is_first = classes_.group.lane == 0;
    if (has_negative(in_.kind)) {
      p = mean(p, q);
      Values u = classes_.read(rows_[kNegative], is_opposed_, in_.from_logits);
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
  FK_DEVICE Values differentiate_negative(const Coefficients& given, const Values& mean) const {
    const float coefficient = is_opposed_ ? given.supervised : 0.0f;
    const Operand& out = views_.out[kNegative];
    Values u = classes_.read(rows_[kNegative], is_opposed_, in_.from_logits);
    oppose(classes_, mean, u, in_.from_logits, out.data, coefficient,
           [&](const Values& gradient) { tile_.store(gradient, out, kNegative); });
    classes_.each([&](int slot) { u[slot] *= 0.5f * coefficient; });
    classes_.clear_unless(coefficient != 0, u);
    return u;
  }

  // Writes a view's gradient. `by_p` comes as its partner times the coupling matrix.
  FK_DEVICE void differentiate_view(const Coefficients& given, Buffer view, const Values& p,
                                    Values by_p, const Values& by_supervised) const {
    // A term that nothing uses is skipped, so its NaN cannot reach the other's gradient.
    const float together = given.unsupervised;
    classes_.clear_unless(together != 0, by_p);
    classes_.each([&](int slot) { by_p[slot] = together * by_p[slot] + by_supervised[slot]; });
    if (in_.from_logits) softmax_backward(classes_, p, by_p);
    if (view == kAnchor) label_.add_gradient(classes_, p, in_.from_logits, given.supervised, by_p);
    classes_.clear_unless(is_viewed_, by_p);
    tile_.store(by_p, views_.out[view], view);
  }

 private:
  const Inputs& in_;
  const PairOperands& views_;
  const Tile<kSlots>& tile_;
  const Classes<kSlots>& classes_ = tile_.classes;
  const Label label_;
  Located rows_[kViews];
  bool is_viewed_, is_opposed_;
};

// Up to Backend::widest_joint classes the kernels multiply too, and a row lies as tensor cores take
// it: in four lanes.
constexpr int kLogJointLanes = 2, kJointLanes = 1 << kLogJointLanes;

inline RowPlan joint_rows(const Inputs& in) {
  return {in.classes, RowSlots::fitting(in.classes, kLogJointLanes), kLogJointLanes};
}

int64_t joint_parts(const Inputs&);
void sum_joint(Place, const Inputs&, const Sums&);
void differentiate_joint(Place, const Inputs&, const Backward&);

Grid wide_grid(const Inputs&);
void sum_wide(Place, const Inputs&, const Sums&);
void differentiate_wide(Place, const Inputs&, const Backward&);

}  // namespace fk::cuda
