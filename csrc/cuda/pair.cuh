// One row and head of a loss that compares views: its loss, and its gradients.
#pragma once

#include "cuda/inverse_cross_entropy.cuh"
#include "cuda/softmax.cuh"

namespace fk::cuda {

template <int kSlots, bool kTwoViews>
class PairRow {
 public:
  using Values = Row<kSlots>;

  // Asks for all three rows before any is used, so that they travel together.
  FK_DEVICE PairRow(const Pair& pair, const Classes<kSlots>& classes, int64_t row, int64_t head,
                    bool is_present)
      : pair_(pair),
        classes_(classes),
        row_(row),
        head_(head),
        is_present_(is_present),
        label_(kTwoViews ? pair.labels : nullptr, row, is_present, pair.classes) {
    const bool is_counted = is_present && (!pair.mask || pair.mask[row]);
    is_viewed_ = kTwoViews && pair.negative.data ? is_present : is_counted;
    is_opposed_ = pair.negative.data && is_counted;
    p = read(pair.anchor, is_viewed_, pair.from_logits);
    q = read(pair.positive, kTwoViews && is_viewed_, pair.from_logits);
    negative_ = read(pair.negative, is_opposed_, pair.from_logits);
  }

  // Leaves the views' probabilities in `p` and `q`, and adds the supervised loss to the tally.
  FK_DEVICE void sum(float* rows, Tally& tally) {
    const bool has_labels = kTwoViews && pair_.labels;
    const float picked = has_labels ? label_.pick(classes_, p) : 0.0f;
    const Normaliser normaliser = normalise();
    float loss = 0;
    if (has_labels) {
      loss = pair_.from_logits ? label_.loss_of_logit(picked, normaliser)
                               : label_.loss_of_probability(picked);
    } else if (pair_.negative.data) {
      const float inverse = inverse_cross_entropy(classes_, mean(), negative_, pair_.from_logits);
      loss = is_opposed_ ? inverse : 0.0f;
    }
    if (!is_present_ || classes_.group.lane != 0) return;
    tally.supervised += loss;
    tally.supervised_count += is_opposed_ || label_.is_given;
    if (rows) rows[row_ * pair_.heads + head_] = loss;
  }

  FK_DEVICE Normaliser normalise() {
    if (!pair_.from_logits) return {};
    if (kTwoViews) softmax(classes_, q, is_viewed_);
    return softmax(classes_, p, is_viewed_);
  }

  // After `normalise`. `by_p` and `by_q` are the coupling matrix times q and times p.
  FK_DEVICE void differentiate(const Upstream& up, const PairGradients& out, Values by_p,
                               Values by_q) {
    if (kTwoViews) {
      // A term that nothing uses is skipped, so its NaN cannot reach the other's gradient.
      const float together = unsupervised_coefficient(up, head_);
      classes_.each([&](int slot) {
        by_p[slot] = together == 0 ? 0.0f : together * by_p[slot];
        by_q[slot] = together == 0 ? 0.0f : together * by_q[slot];
      });
    }
    const bool is_supervised = is_opposed_ || label_.is_given;
    const float supervised = is_supervised ? supervised_coefficient(up, row_, head_) : 0.0f;
    if (pair_.negative.data) {
      inverse_cross_entropy_backward(classes_, mean(), negative_, pair_.from_logits, supervised,
                                     [&](int slot, float gradient) {
                                       by_p[slot] += kTwoViews ? 0.5f * gradient : gradient;
                                       by_q[slot] += 0.5f * gradient;
                                     });
      write(negative_, out.negative);
    }
    if (out.anchor.data) {
      if (pair_.from_logits) softmax_backward(classes_, p, by_p);
      label_.add_gradient(classes_, p, pair_.from_logits, supervised, by_p);
      classes_.clear_unless(is_viewed_, by_p);
      write(by_p, out.anchor);
    }
    if (kTwoViews && out.positive.data) {
      if (pair_.from_logits) softmax_backward(classes_, q, by_q);
      classes_.clear_unless(is_viewed_, by_q);
      write(by_q, out.positive);
    }
  }

  // One view's share of a float32 (2, heads, batch, classes) tensor.
  FK_DEVICE View wide_view(const float* data, int which) const {
    const int64_t view_size = pair_.heads * pair_.batch * pair_.classes;
    return plain_view(data + which * view_size, pair_.batch, pair_.classes);
  }

  FK_DEVICE Values read(const View& view, bool wanted, bool logits = false) const {
    return classes_.read(view, offset_of(view, row_, head_), wanted, logits);
  }
  FK_DEVICE void write(const Values& values, const View& view) const {
    classes_.write(values, view, offset_of(view, row_, head_), is_present_);
  }

  Values p, q;

 private:
  // The loss is linear in p, so two views share one pass as their mean.
  FK_DEVICE auto mean() const {
    return [this](int slot) { return kTwoViews ? 0.5f * (p[slot] + q[slot]) : p[slot]; };
  }

  const Pair& pair_;
  const Classes<kSlots>& classes_;
  const int64_t row_, head_;
  const bool is_present_;
  const Label label_;
  bool is_viewed_, is_opposed_;
  Values negative_;
};

}  // namespace fk::cuda
