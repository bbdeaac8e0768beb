// Soft cross-entropy and the consistency losses. One pass finds a row's loss and its gradients.
#pragma once

#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

// Each row's sample weight, and 0 for one that the mask does not count.
FK_INLINE Vec weights_of(const Inputs& in, Layout layout, const Lanes& lanes) {
  if (!in.sample_weight) return select(lanes.counted, splat(1.0f));
  Vec weights{};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (has(lanes.counted, lane))
      weights[lane] = in.sample_weight[layout.row_of(lanes.entry, lane)];
  }
  return weights;
}

// The sum of the weights of the rows that have a target, which their gradients need beforehand.
inline double labelled_weight(const Inputs& in, Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec* t = tiles.take();
  Stream targets(tiles, in, in.targets);
  const View down{nullptr, in.targets.type, 0, 0, in.targets.row_stride};
  double sum = 0;
  for_tiles(in, layout, rows, [&](Spot at) {
    const Lanes lanes(in, layout, at);
    Vec weights = weights_of(in, layout, lanes);
    // Of probabilities, the first class tells.
    float firsts[kLanes] = {};
    read_row(down, address(in.targets, at.row, at.head), layout.count(lanes.present), firsts);
    const Vec first = layout.one_row ? splat(firsts[0]) : load(firsts);
    if (lanes_not_zero(first >= FLT_MIN ? Vec{} : weights)) {
      targets.read(at, lanes.counted, t);
      const Ahead ahead = targets.ahead(at);
      const Vec total = layout.sum([=](int64_t c) { return ahead.fetch(c), t[c]; });
      weights = total != 0.0f ? weights : Vec{};
    }
    sum += layout.total(weights);
  });
  return sum;
}

class Divergence {
 public:
  // Without `call` it finds the losses alone.
  Divergence(const Inputs& in, float* row_losses, const Backward* call, void* scratch)
      : in_(in), row_losses_(row_losses), call_(call), tiles_(scratch, layout_) {
    if (const float* const of_classes = in.center ? in.center : in.class_weight) {
      tiles_.read({const_cast<float*>(of_classes), Type::float32, 0, 0, 1}, 0, 0, kAllLanes, p_);
    }
  }

  void add(Spot at) {
    const Lanes lanes(in_, layout_, at);
    Vec weights = weights_of(in_, layout_, lanes);
    LaneSet active = lanes_not_zero(weights);
    lowest_ = min(weights, lowest_);
    other_.read(at, lanes.counted, t_);
    Vec losses;
    if (in_.kind == Kind::soft_cross_entropy) {
      const Vec total = target_total();
      active &= lanes_not_zero(total);
      weights = select(active, weights);
      anchor_.read(at, active, x_);
      losses = soft_cross_entropy(at, total, weights * coefficients(at, lanes.present));
    } else {
      const Normaliser teacher = teach(at, active);
      anchor_.read(at, active, x_);
      sharpen_student();
      const Vec slopes = student_sharpness_ * coefficients(at, lanes.present);
      losses = in_.kind == Kind::pseudo_label      ? pseudo_label(at, teacher, slopes)
               : in_.kind == Kind::consistency_mse ? squared_error(at, teacher, slopes)
                                                   : relative_entropy(at, teacher, slopes);
    }
    losses = select(active, weights * losses);
    tally_.supervised += layout_.total(losses);
    tally_.supervised_count += in_.kind == Kind::soft_cross_entropy ? layout_.total(weights)
                                                                    : layout_.count(lanes.counted);
    for (int lane = 0; row_losses_ && lane < layout_.count(lanes.present); ++lane) {
      row_losses_[in_.item(at.row + lane, at.head)] = losses[lane];
    }
    if (by_anchor_.view.data) by_anchor_.write(x_, at, lanes.present, active & used_);
    if (by_teacher_.view.data) by_teacher_.write(t_, at, lanes.present, active & used_);
  }

  CheckedSums sums() const { return {tally_, has_negative_lane(lowest_)}; }

 private:
  FK_INLINE Vec coefficients(Spot at, LaneSet present) {
    const Vec slopes = slopes_at(call_, layout_, at, present);
    used_ = lanes_not_zero(slopes);
    return slopes;
  }

  FK_INLINE Vec target_total() {
    const Vec* t = t_;
    Vec lowest = lowest_;
    const Vec total = layout_.sum([&](int64_t c) { return lowest = min(t[c], lowest), t[c]; });
    lowest_ = lowest;
    return total;
  }

  // The gradient is p Σ c·t − c·t.
  Vec soft_cross_entropy(Spot at, Vec total, Vec slopes) {
    Vec *const x = x_, *const t = t_;
    const Vec *const class_weights = p_, share = 1.0f / total, largest = largest_logit(x, layout_);
    const Vec mass = in_.class_weight ? layout_.sum([=](int64_t c) {
      return t[c] = t[c] == 0.0f ? Vec{} : t[c] * share * class_weights[c];
    })
                                      : layout_.sum([=](int64_t c) { return t[c] *= share; });
    const Vec below =
        layout_.sum([=](int64_t c) { return t[c] == 0.0f ? Vec{} : t[c] * (largest - x[c]); });
    const auto ahead = together(anchor_.ahead(at), other_.ahead(at), by_anchor_.ahead(at));
    const Vec sum = layout_.sum([=](int64_t c) {
      ahead.fetch(c);
      return x[c] = Math::exp(x[c] - largest);
    });
    const Vec scale = mass / sum;
#pragma GCC unroll 4
    for (int64_t c = 0; c < k_; ++c) x[c] = slopes * (x[c] * scale - t[c]);
    return below + mass * Math::log(sum);
  }

  // Drops the rows under the threshold. Leaves the teacher's exponentials in `e_`, and in `t_`
  // their logarithms, which are 0 at its top class.
  Normaliser teach(Spot at, LaneSet& active) {
    Vec *const t = t_, *const e = e_;
    for (int64_t c = 0; in_.center && c < k_; ++c) t[c] -= p_[c];
    const Vec largest = largest_logit(t, layout_);
    const auto ahead = together(other_.ahead(at), by_teacher_.ahead(at));
    const auto exponentials = [&](Vec shift, float sharpness) {
      return layout_.sum([=](int64_t c) {
        ahead.fetch(c);
        return e[c] = Math::exp(t[c] = (t[c] - shift) * sharpness);
      });
    };
    const float sharpness = in_.kind == Kind::pseudo_label ? 1 : sharpness_;
    if (threshold_ == 0) return {largest, exponentials(largest, sharpness)};
    const Vec sum = exponentials(largest, 1);
    active &= ~lanes_not_zero(1.0f / sum < threshold_ ? sum : Vec{});
    return {largest, sharpness == 1 ? sum : exponentials(Vec{}, sharpness)};
  }

  // Measured from the largest, since scaling large logits would round away their differences.
  FK_INLINE void sharpen_student() {
    if (student_sharpness_ == 1) return;
    const Vec largest = largest_logit(x_, layout_);
    for (int64_t c = 0; c < k_; ++c) x_[c] = (x_[c] - largest) * student_sharpness_;
  }

  // From the student's slopes to the teacher's.
  FK_INLINE float teacher_share() const { return sharpness_ / student_sharpness_; }

  Vec squared_error(Spot at, Normaliser teacher, Vec slopes) {
    Vec *const p = p_, *const t = e_, *const by_p = x_, *const by_t = t_;
    const Vec largest = largest_logit(x_, layout_);
    const auto ahead = together(anchor_.ahead(at), by_anchor_.ahead(at));
    const Vec sum = layout_.sum([=](int64_t c) {
      ahead.fetch(c);
      return p[c] = Math::exp(by_p[c] - largest);
    });
    const float share = 1 / float(in_.classes);
    const Vec of_p = 1.0f / sum, of_t = 1.0f / teacher.sum, slope = 2 * share * slopes;
    const Vec of_teacher = -teacher_share() * slope;
    const Vec squares = layout_.sum([=](int64_t c) {
      const Vec difference = (p[c] = rounded(p[c] * of_p)) - (t[c] = rounded(t[c] * of_t));
      by_p[c] = slope * difference, by_t[c] = of_teacher * difference;
      return difference * difference;
    });
    if (by_anchor_.view.data) softmax_backward(p, by_p, layout_);
    if (by_teacher_.view.data) softmax_backward(t, by_t, layout_);
    return share * squares;
  }

  // The gradients are p − t, and t (r − Σ t·r) / temperature with r = ln t − ln p. Distillation
  // leaves out ln t.
  Vec relative_entropy(Spot at, Normaliser teacher, Vec slopes) {
    Vec *const x = x_, *const t = e_, *const r = t_;
    const Vec largest = largest_logit(x, layout_), of_t = 1.0f / teacher.sum;
    const auto ahead = together(anchor_.ahead(at), by_anchor_.ahead(at));
    if (in_.kind == Kind::distillation) tiles_.clear(r), teacher.sum = splat(1.0f);
    const Vec sum = layout_.sum([=](int64_t c) {
      ahead.fetch(c);
      const Vec below = x[c] - largest;
      r[c] = t[c] == 0.0f ? Vec{} : r[c] - below;
      return x[c] = Math::exp(below);
    });
    const Vec of_p = 1.0f / sum;
    const Vec mean = layout_.sum([=](int64_t c) {
      x[c] = slopes * (rounded(x[c] * of_p) - (t[c] = rounded(t[c] * of_t)));
      return t[c] * r[c];
    });
    if (by_teacher_.view.data) {
      softmax_backward(t, r, layout_);
      const Vec slope = teacher_share() * slopes;
      for (int64_t c = 0; c < k_; ++c) r[c] *= slope;
    }
    return mean + Math::log(sum / teacher.sum);
  }

  Vec pseudo_label(Spot at, Normaliser teacher, Vec slopes) {
    Vec* const x = x_;
    FirstClass top(Vec{}, layout_);
    for (int64_t c = 0; c < k_; ++c) top.see(t_[c]);
    const Vec first = layout_.first_classes(), label = top.found();
    const float step = layout_.class_step();
    Vec number = first;
    const Vec largest = largest_logit(x, layout_);
    const auto ahead = together(anchor_.ahead(at), by_anchor_.ahead(at));
    Vec picked{};
    const Vec sum = layout_.sum([&, x, label, largest](int64_t c) {
      ahead.fetch(c);
      const Vec below = x[c] - largest;
      picked = number == label ? below : picked;
      number += step;
      return x[c] = Math::exp(below);
    });
    // A teacher with no softmax makes both the loss and the gradient NaN.
    const Vec poison = 0.0f * teacher.sum, scale = 1.0f / sum + poison;
    number = first;
    for (int64_t c = 0; c < k_; ++c, number += step) {
      x[c] = slopes * (x[c] * scale - (number == label ? splat(1.0f) : Vec{}));
    }
    return Math::log(sum) - layout_.summed(picked) + poison;
  }

  const Inputs& in_;
  float* const row_losses_;
  const Backward* const call_;
  const float sharpness_ = 1 / in_.temperature.get(), threshold_ = in_.threshold.get();
  const float student_sharpness_ = 1 / in_.student_temperature.get();
  const Layout layout_{in_.classes};
  const int64_t k_ = layout_.vectors;
  Tiles tiles_;
  // The anchor's tile and the other's end as their gradients. `p_` may hold a value a class.
  Vec *const x_ = tiles_.take(), *const t_ = tiles_.take();
  Vec *const p_ = tiles_.take(), *const e_ = tiles_.take();
  Stream anchor_{tiles_, in_, in_.anchor};
  Stream other_{tiles_, in_, has_teacher(in_.kind) ? in_.positive : in_.targets};
  Stream by_anchor_{tiles_, in_, call_ ? call_->gradients.anchor : View{}};
  Stream by_teacher_{tiles_, in_, call_ ? call_->gradients.positive : View{}};
  LaneSet used_ = 0;
  Vec lowest_{};
  Tally tally_{};
};

inline CheckedSums divergence_rows(const Inputs& in, float* row_losses, const Backward* call,
                                   Span rows, void* scratch) {
  Divergence pass(in, row_losses, call, scratch);
  for_tiles(in, Layout(in.classes), rows, [&](Spot at) { pass.add(at); });
  return pass.sums();
}

}  // namespace fk::cpu::FK_LEVEL
