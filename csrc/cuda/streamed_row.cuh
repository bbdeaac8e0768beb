// A row that is too long for registers. A block reads it once for each sum that depends on the
// last.
#pragma once

#include <float.h>

#include "cuda/row.cuh"
#include "cuda/row_pass.cuh"

namespace fk::cuda {

constexpr int kStreamThreads = 512;

inline bool is_streamed(const Inputs& in) { return in.classes > Backend::widest_row; }

inline Grid streamed_grid(const Inputs& in, bool precomputed) {
  const int64_t most = precomputed ? kMultiprocessors : kMostBlocks;
  return {std::clamp<int64_t>(in.batch * in.heads, 1, most), kStreamThreads};
}

// A row's softmax, with its logits times a sharpness.
struct Softmax {
  float largest, sharpness, sum, scale;

  FK_DEVICE float below(float logit) const { return (logit - largest) * sharpness; }
  FK_DEVICE float operator()(float logit) const {
    return __fmul_rn(Math::exp(below(logit)), scale);
  }
};

class StreamedRow {
 public:
  // Calls step(row) for this block's share of the rows of all heads.
  template <class Step>
  static FK_DEVICE void for_each(const Inputs& in, Step step) {
    for (int64_t item = blockIdx.x; item < in.batch * in.heads; item += gridDim.x) {
      step(StreamedRow(in, item));
    }
  }

  FK_DEVICE bool is_present() const { return true; }

  // Calls step(class, first's element, second's) for this thread's classes. A view with no data
  // gives zeros.
  template <class Step>
  FK_DEVICE void each(const View& first, const View& second, Step step) const {
    each_run(first, second, 0, [&](int start, const Run& x, const Run& y) {
      each_class(start, [&](int slot, int c) { step(c, x[slot], y[slot]); });
    });
  }

  // The sums of the two values of term(class, first's element, second's).
  template <class Term>
  FK_DEVICE Both<float> sums(const View& first, const View& second, Term term) const {
    Both<double> all{};
    each_run(first, second, 0, [&](int start, const Run& x, const Run& y) {
      Both<float> own{};
      each_class(start, [&](int slot, int c) { own = own + term(c, x[slot], y[slot]); });
      all = all + Both<double>{own.first, own.second};
    });
    return group.sum(Both<float>{float(all.first), float(all.second)});
  }

  // Writes value(class, first's element, second's) to a contiguous view.
  template <class Value>
  FK_DEVICE void write(const View& out, const View& first, const View& second, Value value) const {
    if (!out.data) return;
    each_run(first, second, 0, [&](int start, Run x, const Run& y) {
      each_class(start, [&](int slot, int c) { x[slot] = value(c, x[slot], y[slot]); });
      with_type(out.type, [&](auto element) {
        auto* const to = start_of<typename decltype(element)::Bits>(out);
        each_class(start, [&](int slot, int c) { to[c] = element.narrow(x[slot]); });
      });
    });
  }

  FK_DEVICE void clear(const View& out) const {
    write(out, {}, {}, [](int, float, float) { return 0.0f; });
  }

  // In one pass: a thread's sum follows its largest logit so far. One class may be left out, and a
  // center taken off.
  FK_DEVICE Softmax softmax(const View& logits, float sharpness = 1, int without = -1,
                            const float* center = nullptr) const {
    float largest = -FLT_MAX;
    double sum = 0;
    each_run(logits, {}, -INFINITY, [&](int start, Run x, const Run&) {
      const float before = largest;
      float own = 0;
      if (center) each_class(start, [&](int slot, int c) { x[slot] -= center[c]; });
      each_slot([&](int slot) {
        if (start + slot * kStreamThreads == without) x[slot] = -INFINITY;
        largest = fmaxf(largest, x[slot]);
      });
      each_slot([&](int slot) { own += Math::exp((x[slot] - largest) * sharpness); });
      sum = (largest == before ? sum : sum * Math::exp((before - largest) * sharpness)) + own;
    });
    const float top = group.max(largest);
    const float total = group.sum(float(sum) * Math::exp((largest - top) * sharpness));
    return {top, sharpness, total, 1 / total};
  }

  // The first class that has this logit, or the number of classes.
  FK_DEVICE int find(const View& logits, float wanted) const {
    int own = classes_;
    each(logits, {}, [&](int c, float x, float) { own = x == wanted ? smaller(own, c) : own; });
    return group.reduce(own, [](int a, int b) { return smaller(a, b); });
  }

  // NaN outside the row.
  FK_DEVICE float at(const View& view, int64_t c) const {
    float value = NAN;
    with_type(view.type, [&](auto element) {
      const auto* const from = start_of<typename decltype(element)::Bits>(view);
      if (c < classes_) value = element.widen(from[c * view.class_stride]);
    });
    return value;
  }

  const Group group{kStreamThreads};
  const int64_t row, head;
  const bool is_first;  // of this block's

 private:
  // The loads that a thread has under way in each view.
  static constexpr int kSlots = 8;
  using Run = Row<kSlots>;

  FK_DEVICE StreamedRow(const Inputs& in, int64_t item)
      : row(item / in.heads),
        head(item - row * in.heads),
        is_first(item == blockIdx.x),
        classes_(int(in.classes)) {}

  template <class Bits>
  FK_DEVICE Bits* start_of(const View& view) const {
    return static_cast<Bits*>(view.data) + (row * view.row_stride + head * view.head_stride);
  }

  template <class Step>
  static FK_DEVICE void each_slot(Step step) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) step(slot);
  }

  template <class Step>
  FK_DEVICE void each_class(int start, Step step) const {
    each_slot([&](int slot) {
      if (const int c = start + slot * kStreamThreads; c < classes_) step(slot, c);
    });
  }

  template <class Step>
  FK_DEVICE void each_run(const View& first, const View& second, float padding, Step step) const {
#pragma unroll 1
    for (int start = group.lane; start < classes_; start += kSlots * kStreamThreads) {
      const auto read = [&](const View& view) {
        Run run;
        each_slot([&](int slot) { run[slot] = padding; });
        if (!view.data) return run;
        with_type(view.type, [&](auto element) {
          const auto* const from = start_of<typename decltype(element)::Bits>(view);
          each_class(start, [&](int slot, int c) {
            run[slot] = element.widen(from[c * view.class_stride]);
          });
        });
        return run;
      };
      step(start, read(first), read(second));
    }
  }

  const int classes_;
};

}  // namespace fk::cuda
