// Cross-entropy against labels, and the most probable class, on tiles.
#pragma once

#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

// What the labels of a tile's rows ask for. One past the last class has a weight of NaN.
struct Targets {
  Vec weights;        // of the samples, and 0 without a label
  Vec class_weights;  // of their labels
  Ints places;        // of their labels among a tile's floats

  Targets() = default;

  // `entry_of` gives every lane an entry that may be read.
  template <class EntryOf>
  FK_INLINE Targets(const Inputs& in, Layout layout, LaneSet present, EntryOf entry_of) {
    const int64_t classes = in.classes, ignored = in.ignore_index;
    Ints label = of_lanes<Ints>([&](int lane) {
      const int64_t given = in.labels[entry_of(lane)];
      return int32_t(smaller(given, classes) | given >> 63 | -int64_t{given == ignored});
    });
    if (in.mask) label |= of_lanes<Ints>([&](int lane) { return in.mask[entry_of(lane)] - 1; });
    weights = class_weights = splat(1.0f);
    if (in.sample_weight) {
      weights = of_lanes<Vec>([&](int lane) { return in.sample_weight[entry_of(lane)]; });
    }
    const Ints is_past = label == int32_t(classes);
    weights = select(present, is_past ? splat(NAN) : label < 0 ? Vec{} : weights);
    label &= ~(is_past | label >> 31);
    if (in.class_weight) {
      class_weights = of_lanes<Vec>([&](int lane) { return in.class_weight[label[lane]]; });
    }
    places = layout.one_row ? label : label * kLanes + of_lanes<Ints>([](int n) { return n; });
  }

  // Each row's share of a mean's divisor.
  FK_INLINE Vec divisors() const { return weights == 0.0f ? Vec{} : weights * class_weights; }
};

// The targets of the rows from `entry` on.
FK_INLINE Targets targets_at(const Inputs& in, Layout layout, int64_t entry, LaneSet present) {
  if (present == kAllLanes && !layout.one_row) {
    return {in, layout, present, [=](int lane) { return entry + lane; }};
  }
  const int last = layout.count(present) - 1;
  return {in, layout, present, [=](int lane) { return entry + smaller(lane, last); }};
}

// A mean's divisor for one head, which the gradients need beforehand.
inline double label_weight(const Inputs& in, Span entries) {
  if (!in.mask && !in.sample_weight && !in.class_weight) {
    const int64_t *const labels = in.labels, ignored = in.ignore_index;
    int64_t count = 0;
    for (int64_t n = entries.begin; n < entries.end; ++n) {
      count += (labels[n] >= 0) & (labels[n] != ignored);
    }
    return double(count);
  }
  const Layout layout(in.classes, false);
  Doubles sum{};
  for (int64_t entry = entries.begin; entry < entries.end; entry += kLanes) {
    sum += targets_at(in, layout, entry, layout.present(entry, entries.end)).divisors();
  }
  return sum.total();
}

// The target is t = c · ((1 − ε) onehot + ε / k), and the gradient p Σ t − t.
class CrossEntropy {
 public:
  // `spread` is room for a tile.
  CrossEntropy(const Inputs& in, Layout layout, Vec* spread)
      : layout_(layout), kept_(1 - in.smoothing), spread_(in.smoothing ? spread : nullptr) {
    if (!spread_) return;
    float* const floats = reinterpret_cast<float*>(spread);
    spread[layout.vectors - 1] = Vec{};
    for (int64_t c = 0; c < in.classes; ++c) {
      const float share = in.smoothing / float(in.classes) * in.weight_of_class(c);
      layout.one_row ? void(floats[c] = share) : void(spread[c] = splat(share));
    }
    spread_mass_ = layout.sum([=](int64_t c) { return spread[c]; });
  }

  // The rows' weighted losses. `slopes` comes as the derivatives by those, and the gradient is what
  // it becomes times what the logits `x` become.
  template <class Streams>
  FK_INLINE Vec losses(Vec* x, Vec largest, const Targets& of, Vec& slopes, Streams ahead) const {
    float* const floats = reinterpret_cast<float*>(x);
    const Vec *const spread = spread_, kept = kept_ * of.class_weights, mass = kept + spread_mass_;
    const Vec picked = of_lanes<Vec>([&](int lane) { return floats[of.places[lane]]; });
    Vec below = kept == 0.0f ? Vec{} : kept * (largest - picked);
    if (spread) {
      below += layout_.sum(
          [=](int64_t c) { return spread[c] == 0.0f ? Vec{} : spread[c] * (largest - x[c]); });
    }
    const Vec sum = layout_.sum([=](int64_t c) {
      ahead.fetch(c);
      return x[c] = Math::exp(x[c] - largest);
    });
    const Ints is_counted = (of.weights != 0.0f) & (mass != 0.0f);
    const Ints is_used = is_counted & (slopes != 0.0f);
    slopes = is_used ? slopes * of.weights * mass / sum : Vec{};
    if (lanes_not_zero(slopes)) {
      const Vec unit = spread ? (is_used ? sum / mass : Vec{}) : sum;
      const Vec at_label = spread ? kept * unit : unit;
      for (int lane = 0; lane < layout_.rows(); ++lane) floats[of.places[lane]] -= at_label[lane];
      for (int64_t c = 0; spread && c < layout_.vectors; ++c) x[c] -= spread[c] * unit;
    }
    // A slope of 0 would not stop a NaN.
    if (lanes_not_zero(0.0f * (sum + mass))) {
      for (int64_t c = 0; c < layout_.vectors; ++c) x[c] = is_used ? x[c] : Vec{};
    }
    return is_counted ? of.weights * (below + mass * Math::log(sum)) : 0.0f * of.weights;
  }

 private:
  const Layout layout_;
  const float kept_;
  const Vec* const spread_;
  Vec spread_mass_{};
};

inline CheckedSums cross_entropy_rows(const Inputs& in, float* row_losses, const Backward* call,
                                      Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec* const x = tiles.take();
  const CrossEntropy loss(in, layout, tiles.take());
  Stream logits(tiles, in, in.anchor), gradient(tiles, in, call ? call->gradients.anchor : View{});
  const int64_t scaled = call ? layout.vectors : 0;
  Doubles sum{}, divisor{};
  Vec lowest{};
  for_tiles(in, layout, rows, [&](Spot at) {
    const LaneSet present = layout.present(at.row, at.end);
    const Targets targets = targets_at(in, layout, in.entry(at.row, at.head), present);
    Vec losses{}, slopes = slopes_at(call, layout, at, present);
    if (lanes_not_zero(targets.weights)) {
      logits.read(at, present, x);
      const auto ahead = together(logits.ahead(at), gradient.ahead(at));
      losses = loss.losses(x, largest_logit(x, layout), targets, slopes, ahead);
      sum += losses, divisor += targets.divisors(), lowest = min(targets.weights, lowest);
#pragma GCC unroll 4
      for (int64_t c = 0; c < scaled; ++c) x[c] *= slopes;
    } else if (call) {
      tiles.clear(x);
    }
    for (int lane = 0; row_losses && lane < layout.count(present); ++lane) {
      row_losses[in.item(at.row + lane, at.head)] = losses[lane];
    }
    if (gradient.view.data) gradient.write(x, at, present, present);
  });
  const double copies = kLanes / layout.rows();
  return {{sum.total() / copies, divisor.total() / copies, 0, 0}, has_negative_lane(lowest)};
}

// Writes the most probable class of each row in `lanes`, and its probability. A row with no softmax
// gets 0 and NaN, as in torch.
template <class ItemOf, class Streams>
FK_INLINE void write_top_classes(const Vec* x, Vec largest, Layout layout, LaneSet lanes,
                                 const TopClasses& out, ItemOf item_of, Streams ahead) {
  FirstClass top(largest, layout);
  const Vec confidence = 1.0f / layout.sum([=, &top](int64_t c) {
    ahead.fetch(c), top.see(x[c]);
    return Math::exp(x[c] - largest);
  });
  const Ints label = __builtin_convertvector(confidence > 0.0f ? top.found() : Vec{}, Ints);
  for (int lane = 0; lane < layout.rows(); ++lane) {
    if (!has(lanes, lane)) continue;
    out.labels[item_of(lane)] = label[lane], out.confidence[item_of(lane)] = confidence[lane];
  }
}

inline void top_classes(const Inputs& in, const TopClasses& out, Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec* const x = tiles.take();
  Stream logits(tiles, in, in.anchor);
  for_tiles(in, layout, rows, [&](Spot at) {
    const LaneSet present = layout.present(at.row, at.end);
    const auto item_of = [&](int lane) { return in.item(at.row + lane, at.head); };
    logits.read(at, present, x);
    write_top_classes(x, largest_logit(x, layout), layout, present, out, item_of, logits.ahead(at));
  });
}

}  // namespace fk::cpu::FK_LEVEL
