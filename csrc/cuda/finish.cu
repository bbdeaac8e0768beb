// From partial sums to the losses and the coupling matrices, in two launches and in double.
//
// With E = J + Jᵀ, its sum M and its row sums r, the loss needs only sums along rows:
//
//   L = 2λ Σ m ln m − Σ P ln P,   m = r / M,   Σ P ln P = (Σ E ln E) / M − ln M
//
// The first launch finds those before anyone knows M. In the second, every warp adds them up for
// itself, so no block waits for another.
#include <float.h>

#include "common/information.h"
#include "cuda/group.cuh"

namespace fk::cuda {
namespace {

struct RowSums {
  double mass, log_mass;
  double entropy;  // Σ E ln E, with the floor inside the logarithm
  double floored;  // Σ E over the entries below the floor
};

FK_DEVICE RowSums* row_sums_of(const Finish& in, int64_t head) {
  return static_cast<RowSums*>(in.workspace) + head * in.classes;
}

FK_DEVICE double mass_of(const Group& warp, const RowSums* rows, int k) {
  double own = 0;
  for (int i = warp.lane; i < k; i += kWarp) own += rows[i].mass;
  return warp.sum(own);
}

// Adds up the parts into E, which waits in the coupling matrix's place, and sums along its rows.
// A row has `splits` warps, which share out the parts.
__global__ void __launch_bounds__(kThreads) symmetrise(Finish in, int splits, bool is_symmetric) {
  __shared__ double shares[kWarps][kWarp];
  const Group warp(kWarp, nullptr);
  const int k = int(in.classes), split = warp.number % splits;
  const int64_t row = int64_t{blockIdx.x} * (kWarps / splits) + warp.number / splits;
  const bool is_present = row < in.heads * k;
  const int64_t head = row / k, i = row % k, part_size = in.heads * k * k;
  double mass = 0, entropy = 0;
  for (int first = 0; first < k; first += kWarp) {
    const int j = first + warp.lane;
    double sum = 0;
    if (is_present && j < k) {
      const float *along = in.joints + row * k + j, *down = in.joints + (head * k + j) * k + i;
#pragma unroll 4
      for (int64_t part = split; part < in.joint_parts; part += splits) {
        const double entry = along[part * part_size];
        sum += entry + (is_symmetric ? entry : down[part * part_size]);
      }
    }
    if (splits > 1) {
      shares[warp.number][warp.lane] = sum;
      __syncthreads();
      for (int other = 1; split == 0 && other < splits; ++other) {
        sum += shares[warp.number + other][warp.lane];
      }
      __syncthreads();
    }
    if (is_present && j < k && split == 0) {
      // Summed as it is stored, so that its rounding cancels against its marginals'.
      const double entry = coupling_of(in.saved)[row * k + j] = float(sum);
      mass += entry;
      entropy += entry * log(floored(entry, DBL_MIN));
    }
  }
  mass = warp.sum(mass);
  entropy = warp.sum(entropy);
  if (is_present && split == 0 && warp.lane == 0) {
    row_sums_of(in, head)[i] = {mass, log(floored(mass, DBL_MIN)), entropy, 0};
  }
}

// Sums a row's entropy again, with a floor that is too large to neglect. A warp has a row.
__global__ void __launch_bounds__(kThreads) apply_floor(Finish in) {
  const Group warp(kWarp, nullptr);
  const int k = int(in.classes);
  const int64_t row = int64_t{blockIdx.x} * kWarps + warp.number;
  if (row >= in.heads * k) return;
  RowSums* rows = row_sums_of(in, row / k);
  const double floor = floored(in.log_floor * mass_of(warp, rows, k), DBL_MIN);
  double entropy = 0, below = 0;
  for (int j = warp.lane; j < k; j += kWarp) {
    const double entry = coupling_of(in.saved)[row * k + j];
    entropy += entry * log(floored(entry, floor));
    below += entry * floor_slope(entry, floor);
  }
  entropy = warp.sum(entropy);
  below = warp.sum(below);
  if (warp.lane == 0) rows[row % k].entropy = entropy, rows[row % k].floored = below;
}

// What a warp works out about a head from its row sums.
class Head {
 public:
  FK_DEVICE Head(const Finish& in, const Group& warp, int64_t head)
      : rows_(row_sums_of(in, head)), floor_(in.log_floor), weight_(value_of(in.marginal_weight)) {
    const int k = int(in.classes);
    const double mass = mass_of(warp, rows_, k);
    inverse_ = inverse_mass(mass);
    log_mass_ = log(floored(mass, DBL_MIN));
    log_floor_ = log(floor_);
    double own_loss = 0, own_slope = 0;
    for (int i = warp.lane; i < k; i += kWarp) {
      const RowSums row = rows_[i];
      own_loss += row.mass * (2 * marginal_log(i) + log_mass_) - row.entropy;
      own_slope += row.floored - 2 * row.mass * marginal_slope(i);
    }
    loss = inverse_ * warp.sum(own_loss);
    mean_slope_ = loss + inverse_ * warp.sum(own_slope);
  }

  // dL/dJ at an entry of E.
  FK_DEVICE float coupling(int i, int j, double entry) const {
    const double p = entry * inverse_;
    const double g = (marginal_log(i) + marginal_log(j)) - log(floored(p, floor_));
    const double slope = g + floor_slope(p, floor_) - (marginal_slope(i) + marginal_slope(j));
    return float((slope - mean_slope_) * (2 * inverse_));
  }

  double loss;

 private:
  FK_DEVICE bool is_floored(int i) const { return rows_[i].mass * inverse_ < floor_; }
  FK_DEVICE double marginal_slope(int i) const { return is_floored(i) ? weight_ : 0.0; }
  FK_DEVICE double marginal_log(int i) const {
    return weight_ * (is_floored(i) ? log_floor_ : rows_[i].log_mass - log_mass_);
  }

  const RowSums* rows_;
  const double floor_, weight_;
  double inverse_, log_mass_, log_floor_, mean_slope_;
};

FK_DEVICE void sum_terms(const Finish& in, const Group& warp, Exchange* exchange) {
  Tally own{};
  for (int64_t part = threadIdx.x; part < in.tally_parts; part += kThreads) {
    add(own, in.tallies[part]);
  }
  for (int64_t head = warp.number; in.joints && head < in.heads; head += kWarps) {
    const double loss = Head(in, warp, head).loss;
    if (warp.lane != 0) continue;
    add(own, {0, 0, loss, 1});
    if (in.per_head) in.unsupervised[head] = float(loss);
  }
  const Tally tally = block_sum(own, exchange);
  if (threadIdx.x == 0) write_terms(in, tally);
}

// The first block writes the losses. In the others, a warp turns a row of E into its coupling.
__global__ void __launch_bounds__(kThreads) conclude(Finish in) {
  __shared__ Exchange exchange;
  const Group warp(kWarp, nullptr);
  if (blockIdx.x == 0) return sum_terms(in, warp, &exchange);
  const int k = int(in.classes);
  const int64_t row = (int64_t{blockIdx.x} - 1) * kWarps + warp.number;
  if (row >= in.heads * k) return;
  const Head head(in, warp, row / k);
  float* entries = coupling_of(in.saved) + row * k;
  for (int j = warp.lane; j < k; j += kWarp)
    entries[j] = head.coupling(int(row % k), j, entries[j]);
}

}  // namespace

int64_t Backend::finish_workspace(int64_t heads, int64_t classes) {
  return heads * classes * int64_t{sizeof(RowSums) / 8};
}

void Backend::finish(Place place, const Finish& in) {
  const int64_t rows = in.joints ? in.heads * in.classes : 0;
  int splits = 1;
  while (splits < kWarps && 4 * splits < in.joint_parts) splits *= 2;
  const bool is_symmetric = in.classes <= widest_joint;
  launch(place, divide_up(rows, kWarps / splits), symmetrise, in, splits, is_symmetric);
  // The k² entries below a floor f move the loss by less than k² f. Only IID_loss can set f.
  if (in.log_floor * double(in.classes * in.classes) > 1e-8) {
    launch(place, divide_up(rows, kWarps), apply_floor, in);
  }
  launch(place, 1 + divide_up(rows, kWarps), conclude, in);
}

std::string Backend::problem(int device) try {
  const OnDevice current(device);
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, conclude));
  return "";
} catch (const std::runtime_error& error) {
  return error.what();
}

}  // namespace fk::cuda
