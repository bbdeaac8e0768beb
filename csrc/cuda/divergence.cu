// Cross-entropy, soft or against labels, and the losses with a teacher, and their gradients.
//
// Each turns the anchor's row into its gradient and returns the row's loss, both before any
// coefficient. csrc/cpu/divergence.h has the same steps.
#include "cuda/row_pass.cuh"
#include "cuda/softmax.cuh"
#include "cuda/streamed_row.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {
namespace {

struct Operands {
  Operand anchor, other, anchor_gradient, teacher_gradient;
};

FK_DEVICE float sharpness_of(const Setting& temperature) {
  return temperature.data ? Math::inverse(*temperature.data) : temperature.inverse;
}

// A class with no votes may have an infinite weight.
FK_DEVICE float weighted(const Inputs& in, int c, float target) {
  return in.class_weight && target != 0 ? target * in.class_weight[c] : target;
}

// A row's label, as a smoothed distribution. One past the last class has a weight of NaN.
struct LabelTarget {
  int label = -1;
  float weight = 0;  // of the sample

  LabelTarget() = default;
  FK_DEVICE LabelTarget(const Inputs& in, int64_t entry) {
    if (!in.is_labelled(entry)) return;
    label = int(smaller(in.labels[entry], in.classes));
    weight = label < in.classes ? in.weight(entry) : NAN;
  }

  FK_DEVICE float at(const Inputs& in, int c) const {
    return in.smoothing * Math::inverse(float(in.classes)) + (c == label ? 1 - in.smoothing : 0.0f);
  }
  FK_DEVICE float divisor(const Inputs& in) const {
    return weight != 0 ? weight * in.weight_of_class(label) : 0.0f;
  }
};

// `t` sums to `total`.
template <int kSlots>
FK_DEVICE float soft_cross_entropy(const Inputs& in, const Classes<kSlots>& classes, Row<kSlots>& x,
                                   Row<kSlots>& t, float total) {
  float mass = total;
  if (in.class_weight) {
    mass = classes.sum(
        [&](int slot) { return t[slot] = weighted(in, classes.class_of(slot), t[slot]); });
  }
  const float largest = largest_logit(classes, x), share = 1 / total;
  Both<float> own{};
  classes.each([&](int slot) {
    const float below = x[slot] - largest;
    if ((t[slot] *= share) != 0) own.second -= t[slot] * below;
    own.first += x[slot] = Math::exp(below);
  });
  const auto [sum, below] = classes.group.sum(own);
  const float scale = mass * share * Math::inverse(sum);
  classes.each([&](int slot) { x[slot] = x[slot] * scale - t[slot]; });
  return below + mass * share * logf(sum);
}

template <int kSlots>
class Teacher {
 public:
  using Values = Row<kSlots>;

  // `logs` comes as logits and becomes the logarithms of `t_`, which are 0 at the top class.
  FK_DEVICE Teacher(const Inputs& in, const Classes<kSlots>& classes, Values& logs)
      : classes_(classes), logs_(logs) {
    if (in.center) {
      classes.each([&](int slot) {
        if (classes.has(slot)) logs[slot] -= in.center[classes.class_of(slot)];
      });
    }
    const float largest = largest_logit(classes, logs);
    const float sharpness = in.kind == Kind::pseudo_label ? 1 : sharpness_of(in.temperature);
    const float threshold = in.threshold.get();
    const bool is_judged_apart = threshold > 0 && sharpness != 1;
    float plain = 0;
    if (is_judged_apart)
      plain = classes.sum([&](int slot) { return Math::exp(logs[slot] - largest); });
    sum_ = classes.sum([&](int slot) {
      return t_[slot] = Math::exp(logs[slot] = (logs[slot] - largest) * sharpness);
    });
    is_confident = !(1 / (is_judged_apart ? plain : sum_) < threshold);
  }

  // It leaves the teacher's gradient by its probabilities in `logs`, as the next one does. Its loss
  // is a sum over the classes, and its gradients are half of that sum's.
  FK_DEVICE float squared_error(Values& x) {
    softmax(classes_, x, true);
    normalise();
    const float squares = classes_.sum([&](int slot) {
      logs_[slot] = t_[slot] - x[slot];
      return logs_[slot] * logs_[slot];
    });
    const float mean = centre(classes_, x, logs_);
    classes_.each([&](int slot) { x[slot] *= mean - logs_[slot]; });
    return squares;
  }

  // Without the teacher's entropy it is cross-entropy.
  FK_DEVICE float relative_entropy(Values& x, bool with_entropy) {
    const float largest = largest_logit(classes_, x);
    normalise();
    classes_.clear_unless(with_entropy, logs_);
    Both<float> own{};
    classes_.each([&](int slot) {
      const float below = x[slot] - largest;
      logs_[slot] = t_[slot] == 0 ? 0.0f : logs_[slot] - below;
      own = {own.first + (x[slot] = Math::exp(below)), own.second + t_[slot] * logs_[slot]};
    });
    const auto [sum, mean] = classes_.group.sum(own);
    const float scale = Math::inverse(sum);
    classes_.each([&](int slot) { x[slot] = __fmul_rn(x[slot], scale) - t_[slot]; });
    return mean + logf(with_entropy ? sum / sum_ : sum);
  }

  FK_DEVICE float pseudo_label(Values& x) const {
    const int at = classes_.slot_of(first_class_of(0, classes_, logs_));
    const float largest = largest_logit(classes_, x);
    Both<float> sums{};
    classes_.each([&](int slot) {
      const float below = x[slot] - largest;
      sums = {sums.first + (x[slot] = Math::exp(below)), slot == at ? below : sums.second};
    });
    const auto [sum, picked] = classes_.group.sum(sums);
    const float poison = 0 * sum_, scale = Math::inverse(sum) + poison;
    classes_.each([&](int slot) { x[slot] = x[slot] * scale - (slot == at ? 1.0f : 0.0f); });
    return logf(sum) - picked + poison;
  }

  FK_DEVICE void differentiate() { softmax_backward(classes_, t_, logs_); }

  bool is_confident;

 private:
  FK_DEVICE void normalise() {
    const float scale = Math::inverse(sum_);
    classes_.each([&](int slot) { t_[slot] = __fmul_rn(t_[slot], scale); });
  }

  const Classes<kSlots>& classes_;
  Values& logs_;
  Values t_;
  float sum_;
};

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    divergence_rows(const Inputs in, const RowPass pass, const Operands views, const RowPlan plan) {
  if (pass.is_done(Kind::soft_cross_entropy)) return;
  const Classes<kSlots> classes(plan);
  const bool is_soft = !has_teacher(in.kind);
  const float per_class = 1 / float(plan.classes);
  Tally tally{};
  Coefficients slopes{};
  bool has_unlabelled = false;
  Tile<kSlots>::for_each(plan, in, RowPass::kBuffers, [&](const Tile<kSlots>& tile) {
    const Located anchor = tile.load(views.anchor, 0), other = tile.load(views.other, 1);
    float weight = tile.is_present() ? in.weight(tile.entry(in)) : 0.0f;
    LabelTarget given;
    if (in.labels && tile.is_present()) weight = (given = {in, tile.entry(in)}).weight;
    pass.update(slopes, in, tile);
    tile.await();
    Row<kSlots> t;
    float loss, divisor = weight;
    if (in.labels) {
      divisor = given.divisor(in);
      classes.each(
          [&](int slot) { t[slot] = classes.has(slot) * given.at(in, classes.class_of(slot)); });
    } else {
      t = classes.read(other, weight != 0, !is_soft);
    }
    Row<kSlots> x = classes.read(anchor, weight != 0, true);
    const auto write = [&](Row<kSlots>& gradient, float coefficient, const Operand& to,
                           int buffer) {
      classes.each([&](int slot) { gradient[slot] *= coefficient; });
      classes.clear_unless(coefficient != 0, gradient);
      tile.store(gradient, to, buffer);
    };
    const float slope =
        in.kind == Kind::consistency_mse ? 2 * per_class * slopes.supervised : slopes.supervised;
    if (is_soft) {
      const float total = in.labels ? 1 : classes.sum([&](int slot) { return t[slot]; });
      loss = soft_cross_entropy(in, classes, x, t, total);
      has_unlabelled |= total == 0 && weight != 0;
      if (total == 0) divisor = weight = 0;
    } else {
      // Measured from the largest, since scaling large logits would round away their differences.
      if (const float sharpness = sharpness_of(in.student_temperature); sharpness != 1) {
        const float largest = largest_logit(classes, x);
        classes.each([&](int slot) { x[slot] = (x[slot] - largest) * sharpness; });
      }
      Teacher<kSlots> teacher(in, classes, t);
      loss = in.kind == Kind::pseudo_label ? teacher.pseudo_label(x)
             : in.kind == Kind::consistency_mse
                 ? teacher.squared_error(x) * per_class
                 : teacher.relative_entropy(x, in.kind == Kind::consistency_kl);
      if (!teacher.is_confident) weight = 0;
      if (views.teacher_gradient.data) {
        teacher.differentiate();
        write(t, weight != 0 ? sharpness_of(in.temperature) * slope : 0.0f, views.teacher_gradient,
              1);
      }
    }
    if (tile.is_present() && classes.group.lane == 0) {
      loss = weight != 0 ? weight * loss : 0.0f;
      add(tally, {loss, divisor, 0, 0});
      if (pass.sums.rows) pass.sums.rows[in.item(tile.row, tile.head)] = loss;
    }
    if (!views.anchor_gradient.data) return;
    write(x, weight != 0 ? weight * slope * sharpness_of(in.student_temperature) : 0.0f,
          views.anchor_gradient, 0);
  });
  if (!pass.is_forward()) return;
  tally.unsupervised_count = has_unlabelled ? 2 : 0;  // A divisor of 1 would look like none.
  add_tallies(tally, kRowThreads, pass.sums.tallies + blockIdx.x);
}

// These four return a streamed row's loss, and write its gradients times `slope`, or zeros.
struct StreamedRowLoss {
  const Inputs& in;
  const StreamedRow& row;
  const Gradients& out;
  float slope;

  template <class Value>
  FK_DEVICE void write(const View& to, const View& other, float scale, Value value) const {
    row.write(to, in.anchor, other, [&](int c, float x, float y) {
      return slope != 0 ? slope * scale * value(c, x, y) : 0.0f;
    });
  }

  // For targets that sum to `total`.
  FK_DEVICE float soft_cross_entropy(const Softmax& p, float total, LabelTarget given) const {
    const float share = 1 / total;
    const auto target = [&](int c, float y) {
      return weighted(in, c, in.labels ? given.at(in, c) : y) * share;
    };
    const auto [mass, below] = row.sums(in.anchor, in.targets, [&](int c, float x, float y) {
      const float t = target(c, y);
      return Both<float>{t, t != 0 ? t * p.below(x) : 0.0f};
    });
    const float pull = mass;
    write(out.anchor, in.targets, 1,
          [&](int c, float x, float y) { return p(x) * pull - target(c, y); });
    return mass * logf(p.sum) - below;
  }

  FK_DEVICE float squared_error(const Softmax& p, const Softmax& t) const {
    float own = 0;
    const Both<float> sums = row.sums(in.anchor, in.positive, [&](int, float x, float y) {
      const float difference = p(x) - t(y);
      own += difference * difference;
      return Both<float>{p(x) * difference, t(y) * difference};
    });
    const float per_class = 1 / float(in.classes);
    write(out.anchor, in.positive, 2 * per_class * p.sharpness,
          [&](int, float x, float y) { return p(x) * (p(x) - t(y) - sums.first); });
    write(out.positive, in.positive, 2 * per_class * t.sharpness,
          [&](int, float x, float y) { return t(y) * (t(y) - p(x) + sums.second); });
    return row.group.sum(own) * per_class;
  }

  FK_DEVICE float relative_entropy(const Softmax& p, const Softmax& t) const {
    const auto ratio = [&](float x, float y) { return t(y) == 0 ? 0.0f : t.below(y) - p.below(x); };
    const float mean =
        row.sums(in.anchor, in.positive,
                 [&](int, float x, float y) { return Both<float>{t(y) * ratio(x, y), 0}; })
            .first;
    write(out.anchor, in.positive, p.sharpness, [&](int, float x, float y) { return p(x) - t(y); });
    write(out.positive, in.positive, t.sharpness,
          [&](int, float x, float y) { return t(y) * (ratio(x, y) - mean); });
    return mean + logf(p.sum / t.sum);
  }

  // The gradient may take the place of either view.
  FK_DEVICE float distillation(const Softmax& p, const Softmax& t) const {
    const auto target = [&](int c, float y) { return t(in.center ? y - in.center[c] : y); };
    const float below = row.sums(in.anchor, in.positive,
                                 [&](int c, float x, float y) {
                                   const float share = target(c, y);
                                   return Both<float>{share == 0 ? 0.0f : share * p.below(x), 0};
                                 })
                            .first;
    write(out.anchor, in.positive, p.sharpness,
          [&](int c, float x, float y) { return p(x) - target(c, y); });
    return logf(p.sum) - below;
  }

  FK_DEVICE float pseudo_label(const Softmax& p, const Softmax& t) const {
    const int label = row.find(in.positive, t.largest);
    const float poison = 0 * t.sum * t.scale;
    write(out.anchor, {}, p.sharpness,
          [&](int c, float x, float) { return p(x) - (c == label ? 1.0f : 0.0f) + poison; });
    return logf(p.sum) - p.below(row.at(in.anchor, label)) + poison;
  }
};

__global__ void __launch_bounds__(kStreamThreads)
    streamed_divergence(const Inputs in, const RowPass pass) {
  if (pass.is_done(Kind::soft_cross_entropy)) return;
  const bool is_soft = !has_teacher(in.kind);
  Tally tally{};
  Coefficients slopes{};
  StreamedRow::for_each(in, [&](const StreamedRow& row) {
    pass.update(slopes, in, row);
    const LabelTarget given = in.labels ? LabelTarget(in, row.row) : LabelTarget();
    const float weight = in.labels ? given.weight : in.weight(row.row);
    const float threshold = in.threshold.get();
    float loss = 0, divisor = in.labels ? given.divisor(in) : weight, total = 1;
    bool is_active = weight != 0;
    Softmax t{};
    if (is_active && in.targets.data) {
      total = row.sums(in.targets, {}, [](int, float y, float) { return Both<float>{y, 0}; }).first;
      if (total == 0) is_active = false, divisor = 0, tally.unsupervised_count = 2;
    } else if (is_active && !is_soft) {
      const float sharpness = in.kind == Kind::pseudo_label ? 1 : sharpness_of(in.temperature);
      t = row.softmax(in.positive, sharpness, -1, in.center);
      const bool is_judged_apart = threshold > 0 && t.sharpness != 1;
      is_active = !((is_judged_apart ? row.softmax(in.positive) : t).scale < threshold);
    }
    if (is_active) {
      const Softmax p = row.softmax(in.anchor, sharpness_of(in.student_temperature));
      const StreamedRowLoss of{in, row, pass.gradients, weight * slopes.supervised};
      loss = weight * (is_soft                            ? of.soft_cross_entropy(p, total, given)
                       : in.kind == Kind::distillation    ? of.distillation(p, t)
                       : in.kind == Kind::pseudo_label    ? of.pseudo_label(p, t)
                       : in.kind == Kind::consistency_mse ? of.squared_error(p, t)
                                                          : of.relative_entropy(p, t));
    } else {
      row.clear(pass.gradients.anchor), row.clear(pass.gradients.positive);
    }
    if (row.group.lane != 0) return;
    add(tally, {loss, divisor, 0, 0});
    if (pass.sums.rows) pass.sums.rows[in.item(row.row, row.head)] = loss;
  });
  if (pass.is_forward() && threadIdx.x == 0) pass.sums.tallies[blockIdx.x] = tally;
}

}  // namespace

void divergence_pass(Place place, const Inputs& in, const RowPass& pass) {
  if (is_streamed(in)) {
    return launch(place, streamed_grid(in, pass.precomputed), streamed_divergence, in, pass);
  }
  const RowPlan plan = row_plan(in);
  const auto operand = [&](const View& view) { return Operand(view, plan, heads_in_turn(in)); };
  const Operands views{operand(in.anchor), operand(has_teacher(in.kind) ? in.positive : in.targets),
                       operand(pass.gradients.anchor), operand(pass.gradients.positive)};
  RowSlots::with(plan, [&](auto slots) {
    launch(place, pass.grid(plan), divergence_rows<decltype(slots)::value>, in, pass, views, plan);
  });
}

}  // namespace fk::cuda
