// Softmax and cross-entropy on a row in registers, forward and backward.
#pragma once

#include "cuda/row.cuh"

namespace fk::cuda {

// Kept apart: as one log-sum-exp, a large maximum would swallow the sum's digits.
struct Normaliser {
  float max, sum;
};

template <int kSlots>
FK_DEVICE float largest_logit(const Classes<kSlots>& classes, const Row<kSlots>& row) {
  float own = -INFINITY;
  classes.each([&](int slot) { own = fmaxf(own, row[slot]); });
  return classes.group.max(own);
}

// The first class that has this value, as torch's argmax has it, or one far past the last.
template <int kSlots>
FK_DEVICE int first_class_of(float value, const Classes<kSlots>& classes, const Row<kSlots>& row) {
  constexpr int kNone = 1 << 20;
  int own = kNone;
  classes.each([&](int slot) {
    if (row[kSlots - 1 - slot] == value) own = kSlots - 1 - slot;
  });
  return classes.group.reduce(own < kNone ? classes.class_of(own) : kNone,
                              [](int a, int b) { return smaller(a, b); });
}

// Turns logits into probabilities that are not yet divided by their sum.
template <int kSlots>
FK_DEVICE Normaliser exponentiate(const Classes<kSlots>& classes, Row<kSlots>& row) {
  const float largest = largest_logit(classes, row);
  return {largest,
          classes.sum([&](int slot) { return row[slot] = Math::exp(row[slot] - largest); })};
}

// Turns logits into probabilities in place. A row that does not count becomes 0.
template <int kSlots>
FK_DEVICE Normaliser softmax(const Classes<kSlots>& classes, Row<kSlots>& row, bool counts) {
  const auto [largest, sum] = exponentiate(classes, row);
  const float scale = counts ? Math::inverse(sum) : 0.0f;
  // Rounded here, or a later difference would be fused with it in one pass and not in the other.
  classes.each([&](int slot) { row[slot] = __fmul_rn(row[slot], scale); });
  return {largest, sum};
}

// Shifts u, and returns ⟨p, u⟩.
//
// On a confident row ⟨p, u⟩ nearly equals the top class's u, and their difference would lose its
// digits. Subtracting that u first changes nothing in exact arithmetic and keeps them.
template <int kSlots>
FK_DEVICE float centre(const Classes<kSlots>& classes, const Row<kSlots>& p, Row<kSlots>& u) {
  float own = 0;
  classes.each([&](int slot) { own = p[slot] > 0.5f ? u[slot] : own; });
  const float top = classes.group.sum(own);
  return classes.sum([&](int slot) { return p[slot] * (u[slot] -= top); });
}

// Turns a gradient by probabilities into one by logits, in place: p (scale (u − ⟨p, u⟩) + offset).
template <int kSlots>
FK_DEVICE void softmax_backward(const Classes<kSlots>& classes, const Row<kSlots>& p,
                                Row<kSlots>& u, float scale = 1, float offset = 0) {
  const float mean = scale * centre(classes, p, u) - offset;
  classes.each([&](int slot) { u[slot] = p[slot] * fmaf(scale, u[slot], -mean); });
}

// A row's label. One past the last class makes the loss NaN, and has no gradient.
class Label {
 public:
  FK_DEVICE Label(const Inputs& in, int64_t entry, bool counts) {
    const int64_t label = has_labels(in.kind) && counts ? in.labels[entry] : -1;
    is_given = label >= 0;
    class_ = is_given && label < in.classes ? int(label) : -1;
  }

  FK_DEVICE float pick(const Located& row) const { return class_ >= 0 ? row.at(class_) : 0.0f; }

  FK_DEVICE float loss_of_logit(float picked, Normaliser normaliser) const {
    return checked((normaliser.max - picked) + logf(normaliser.sum));
  }
  FK_DEVICE float loss_of_probability(float picked) const { return checked(-logf(picked)); }

  // By logits its gradient is this times p, less this at the label.
  FK_DEVICE float slope(float coefficient) const { return class_ >= 0 ? coefficient : 0.0f; }

  template <int kSlots>
  FK_DEVICE void subtract(const Classes<kSlots>& classes, float amount, Row<kSlots>& row) const {
    const int own = class_ >= 0 ? classes.slot_of(class_) : -1;
    classes.each([&](int slot) {
      if (slot == own) row[slot] -= amount;
    });
  }

  template <int kSlots>
  FK_DEVICE void add_gradient(const Classes<kSlots>& classes, const Row<kSlots>& p,
                              bool from_logits, float coefficient, Row<kSlots>& gradient) const {
    if (slope(coefficient) == 0) return;
    if (from_logits) {
      classes.each([&](int slot) { gradient[slot] += coefficient * p[slot]; });
    } else {
      const int own = classes.slot_of(class_);
      coefficient /= classes.own_sum([&](int slot) { return slot == own ? p[slot] : 0.0f; });
    }
    subtract(classes, coefficient, gradient);
  }

  bool is_given;

 private:
  FK_DEVICE float checked(float loss) const { return class_ >= 0 ? loss : is_given ? NAN : 0.0f; }

  int class_;
};

}  // namespace fk::cuda
