// The pass over the rows of a loss without a joint. One kernel is its forward and backward pass.
//
// Forward, it may write the gradients of the total too. Backward, it then returns at once if those
// are the ones that were asked for, and else writes them again with the right coefficients.
#pragma once

#include "cuda/group.cuh"
#include "cuda/plan.cuh"

namespace fk::cuda {

// Up to here every warp counts the batch's rows for itself, which costs less than a launch.
constexpr int64_t kShortBatch = 512;

// Of the rows of an ensemble's sample: how many there are, and one past the last that may update
// it.
struct Mark {
  unsigned rows, end;
};

struct Coefficients {
  float supervised, unsupervised;
};

// The divisor of the first term for one head, and the rows in the mask.
using Counts = Both<double>;
struct alignas(16) StoredCounts : Counts {};

FK_INLINE bool must_count(const Inputs& in) { return in.labels || in.mask || in.sample_weight; }

// Which rows of soft targets are zeros shows only as they are read, so here none is taken to be.
FK_DEVICE Counts counts_at(const Inputs& in, int64_t entry) {
  const double counted = in.counts(entry);
  if (!in.labels) return {in.weight(entry), counted};
  return {in.is_labelled(entry) ? in.weight(entry) * in.weight_of_class(in.labels[entry]) : 0,
          counted};
}

inline RowPlan row_plan(const Inputs& in) {
  if (in.heads > UINT32_MAX) throw std::invalid_argument("expected fewer than 2**32 heads");
  return RowSlots::plan(in);
}

struct RowPass {
  Sums sums{};  // with no tallies in a backward pass
  Gradients gradients;

  // Forward.
  Scalar supervised_weight{}, unsupervised_weight{};
  bool average = false;
  const StoredCounts* partial_counts = nullptr;  // of the counted rows of a long batch
  int count_parts = 0;
  const Mark* marks = nullptr;  // if a row that has a sample to itself is to update it

  // Backward.
  GradOutputs grad_outputs{};
  const float* differences = nullptr;
  bool precomputed = false;

  FK_INLINE bool is_forward() const { return sums.tallies; }

  FK_DEVICE bool is_done(Kind kind) const {
    if (!precomputed) return false;
    const Saved& saved = *grad_outputs.saved;
    // A second term's divisor stands for the unlabelled rows, which the gradients' divisor counted.
    if (is_divergence(kind) && saved.unsupervised_scale != 1) return false;
    const bool is_supervised_done = supervised_coefficient(grad_outputs, 0, 0) ==
                                    saved.supervised_weight * saved.supervised_scale;
    return is_supervised_done &&
           (!has_total(kind) || unsupervised_coefficient(grad_outputs, 0) ==
                                    saved.unsupervised_weight * saved.unsupervised_scale);
  }

  // Brings the derivatives of the result by a row's terms up to date. The whole warp must ask.
  template <class Tile>
  FK_DEVICE void update(Coefficients& coefficients, const Inputs& in, const Tile& tile) const {
    if (!gradients.any()) return;
    if (!is_forward()) {
      const bool is_row = tile.is_present();
      coefficients = {supervised_coefficient(grad_outputs, is_row * tile.row, is_row * tile.head),
                      unsupervised_coefficient(grad_outputs, 0)};
    } else if (tile.is_first) {
      const Counts counts = divisors(in);
      coefficients = {
          float(value_of(supervised_weight)) * scale_of(average, float(counts.first)),
          float(value_of(unsupervised_weight)) * scale_of(average, float(counts.second))};
    }
  }

  // Of the two terms. The whole warp must ask.
  FK_DEVICE Counts divisors(const Inputs& in) const {
    Counts own{double(in.entries()), double(in.entries())};
    if (must_count(in)) {
      const Group warp(kWarp);
      own = {};
      if (partial_counts) {
#pragma unroll 1
        for (int part = warp.lane; part < count_parts; part += kWarp) {
          const StoredCounts stored = partial_counts[part];
          own = own + Counts(stored);
        }
      } else {
#pragma unroll 2
        for (int n = warp.lane; n < int(in.entries()); n += kWarp) own = own + counts_at(in, n);
      }
      own = warp.sum(own);
    }
    return {own.first * double(in.joint_heads()), own.second * double(in.classes)};
  }

  Grid grid(const RowPlan& plan) const {
    Grid grid = plan.grid(kBuffers);
    // One wave, since its blocks will most likely have nothing to do.
    if (precomputed) grid.blocks = std::min(grid.blocks, plan.wave());
    return grid;
  }

  static constexpr int kBuffers = 2;
};

void inverse_pass(Place, const Inputs&, const RowPass&);
void divergence_pass(Place, const Inputs&, const RowPass&);
void temporal_pass(Place, const Inputs&, const RowPass&);

}  // namespace fk::cuda
