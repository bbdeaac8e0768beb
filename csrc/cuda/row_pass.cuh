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

FK_DEVICE bool is_counted(const Inputs& in, int64_t row) {
  return has_labels(in.kind) ? in.labels[row] >= 0 : in.mask[row];
}

struct RowPass {
  Sums sums{};  // with no tallies in a backward pass
  Gradients gradients;

  // Forward.
  Scalar supervised_weight{}, unsupervised_weight{};
  bool average = false;
  const int64_t* partial_counts = nullptr;  // of the counted rows of a long batch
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
    const bool is_supervised_done = supervised_coefficient(grad_outputs, 0, 0) ==
                                    saved.supervised_weight * saved.supervised_scale;
    return is_supervised_done &&
           (!has_total(kind) || unsupervised_coefficient(grad_outputs, 0) ==
                                    saved.unsupervised_weight * saved.unsupervised_scale);
  }

  // The derivatives of the result by a row's terms. The whole warp must ask.
  FK_DEVICE Coefficients coefficients(const Inputs& in, int64_t row, int64_t head,
                                      bool is_present) const {
    if (!gradients.any()) return {};
    if (!is_forward()) {
      return {is_present ? supervised_coefficient(grad_outputs, row, head) : 0.0f,
              unsupervised_coefficient(grad_outputs, 0)};
    }
    return {float(value_of(supervised_weight)) * scale_of(average, float(counted(in) * in.heads)),
            float(value_of(unsupervised_weight)) * scale_of(average, float(in.batch * in.classes))};
  }

  Grid grid(const Inputs& in, const RowPlan& plan) const {
    Grid grid = plan.grid(in.batch * in.heads, kBuffers);
    // One wave, since its blocks will most likely have nothing to do.
    const int64_t wave = kMultiprocessors * resident_blocks(plan.slots);
    if (precomputed) grid.blocks = std::min(grid.blocks, wave);
    return grid;
  }

  static constexpr int kBuffers = 2;

 private:
  FK_DEVICE int64_t counted(const Inputs& in) const {
    if (!has_labels(in.kind) && !in.mask) return in.batch;
    const Group warp(kWarp);
    int64_t own = 0;
    if (partial_counts) {
#pragma unroll 1
      for (int part = warp.lane; part < count_parts; part += kWarp) own += partial_counts[part];
    } else {
#pragma unroll 2
      for (int row = warp.lane; row < int(in.batch); row += kWarp) own += is_counted(in, row);
    }
    return warp.sum(own);
  }
};

void inverse_pass(Place, const Inputs&, const RowPass&);
void temporal_pass(Place, const Inputs&, const RowPass&);

}  // namespace fk::cuda
