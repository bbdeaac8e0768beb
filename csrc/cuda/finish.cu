// From partial sums to the losses and the coupling matrices, in two launches and in double.
//
// With E = J + Jᵀ, its sum M and its row sums r, the loss needs only sums along rows:
//
//   L = 2λ Σ m ln m − Σ P ln P,   m = r / M,   Σ P ln P = (Σ E ln E) / M − ln M
//
// The first launch finds those before anyone knows M. In the second, every block adds them up for
// itself, so no block waits for another.
#include <float.h>

#include "common/information.h"
#include "cuda/group.cuh"

namespace fk::cuda {
namespace {

constexpr int kThreads = 256, kWarps = kThreads / kWarp;

struct RowSums {
  double mass, log_mass;
  double entropy;  // Σ E ln E, with the floor inside the logarithm
  double floored;  // Σ E over the entries below the floor
};

FK_DEVICE RowSums* row_sums_of(const Finish& in, int64_t head) {
  return static_cast<RowSums*>(in.workspace) + head * in.classes;
}

FK_DEVICE double mass_of(const Group& group, const RowSums* rows, int k) {
  double own = 0;
  for (int first = group.lane; first < k; first += 4 * group.lanes) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int i = first + n * group.lanes;
      own += i < k ? rows[i].mass : 0.0;
    }
  }
  return group.sum(own);
}

FK_DEVICE int warp_number() { return int(threadIdx.x) / kWarp; }

// Stores an entry of E in the coupling matrix's place, and returns its mass and entropy. They are
// those of the stored value, so that its rounding cancels against its marginals'.
FK_DEVICE Both<double> store_entry(const Finish& in, int64_t position, double sum) {
  const double entry = coupling_of(in.saved)[position] = float(sum);
  return {entry, entry * log(floored(entry, DBL_MIN))};
}

FK_DEVICE RowSums row_sums(Both<double> sums) {
  return {sums.first, log(floored(sums.first, DBL_MIN)), sums.second, 0};
}

// Adds up symmetric parts into E, and sums along its rows. A block has a row, and its warps share
// out the parts.
__global__ void __launch_bounds__(kThreads) add_parts(const Finish in) {
  constexpr int kColumns = Backend::widest_joint / kWarp, kPartsAtOnce = 6;
  __shared__ double shares[kWarps][Backend::widest_joint];
  const int k = int(in.classes), lane = threadIdx.x % kWarp;
  const int64_t row = blockIdx.x, size = in.heads * k * k;
  const float* entries = in.joints + (warp_number() * size + row * k + lane);
  double sums[kColumns] = {};
#pragma unroll 1
  for (int64_t part = warp_number(); part < in.parts.joints; part += kPartsAtOnce * kWarps) {
    float loaded[kPartsAtOnce][kColumns];
#pragma unroll
    for (int n = 0; n < kPartsAtOnce; ++n, entries += kWarps * size) {
      const int left = part + n * kWarps < in.parts.joints ? k - lane : 0;
#pragma unroll
      for (int c = 0; c < kColumns; ++c) loaded[n][c] = c * kWarp < left ? entries[c * kWarp] : 0;
    }
#pragma unroll
    for (int n = 0; n < kPartsAtOnce * kColumns; ++n) {
      sums[n % kColumns] += loaded[n / kColumns][n % kColumns];
    }
  }
#pragma unroll
  for (int c = 0; c < kColumns; ++c) shares[warp_number()][c * kWarp + lane] = sums[c];
  __syncthreads();
  Both<double> own{};
  if (const int j = threadIdx.x; j < k) {
    double sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += shares[warp][j];
    own = store_entry(in, row * k + j, 2 * sum);
  }
  own = Group(kThreads).sum(own);
  if (threadIdx.x == 0) row_sums_of(in, 0)[row] = row_sums(own);
}

// The same from a wide joint's one part, which is J itself. A block has a sector's worth of rows,
// and a thread takes a column of them all, so that its reads of Jᵀ use whole sectors too.
__global__ void __launch_bounds__(kThreads) symmetrise(const Finish in) {
  __shared__ Both<double> shares[kWarps][kThreads / 2];
  const int k = int(in.classes), bands = divide_up(k, kWarps), first = blockIdx.x % bands * kWarps;
  const int64_t head = blockIdx.x / bands, corner = head * k * k;
  Both<double> own[kWarps] = {};
  for (int j = threadIdx.x; j < k; j += kThreads) {
    double sums[kWarps];
#pragma unroll
    for (int n = 0; n < kWarps; ++n) {
      const int i = smaller(first + n, k - 1);
      sums[n] = double{in.joints[corner + i * k + j]} + in.joints[corner + j * k + i];
    }
#pragma unroll
    for (int n = 0; n < kWarps; ++n) {
      if (first + n < k) own[n] = own[n] + store_entry(in, corner + (first + n) * k + j, sums[n]);
    }
  }
#pragma unroll
  for (int n = 0; n < kWarps; ++n) {
    own[n] = own[n] + from_other_lane(own[n], 1);
    if (threadIdx.x % 2 == 0) shares[n][threadIdx.x / 2] = own[n];
  }
  __syncthreads();
  const Group warp(kWarp);
  Both<double> sums{};
  for (int n = warp.lane; n < kThreads / 2; n += kWarp) sums = sums + shares[warp_number()][n];
  sums = warp.sum(sums);
  const int i = first + warp_number();
  if (warp.lane == 0 && i < k) row_sums_of(in, head)[i] = row_sums(sums);
}

// Sums a row's entropy again, with a floor that is too large to neglect. A warp has a row.
__global__ void __launch_bounds__(kThreads) apply_floor(const Finish in) {
  const Group warp(kWarp);
  const int k = int(in.classes);
  const int64_t row = int64_t{blockIdx.x} * kWarps + warp_number();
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

// What a group works out about a head from its row sums.
class Head {
 public:
  FK_DEVICE Head(const Finish& in, const Group& group, int64_t head)
      : rows_(row_sums_of(in, head)), floor_(in.log_floor), weight_(value_of(in.marginal_weight)) {
    const int k = int(in.classes);
    const double mass = mass_of(group, rows_, k);
    inverse_ = inverse_mass(mass);
    log_mass_ = log(floored(mass, DBL_MIN));
    log_floor_ = log(floor_);
    double own_loss = 0, own_slope = 0;
    for (int first = group.lane; first < k; first += 4 * group.lanes) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int i = first + n * group.lanes;
        const RowSums row = i < k ? rows_[i] : RowSums{};
        own_loss += row.mass * (2 * marginal_log(row) + log_mass_) - row.entropy;
        own_slope += row.floored - 2 * row.mass * marginal_slope(row);
      }
    }
    const Both<double> sums = group.sum(Both<double>{own_loss, own_slope});
    loss = inverse_ * sums.first;
    mean_slope_ = loss + inverse_ * sums.second;
  }

  // dL/dJ at an entry of E.
  FK_DEVICE float coupling(int row, int column, double entry) const {
    const RowSums i = rows_[row], j = rows_[column];
    const double p = entry * inverse_;
    const double g = (marginal_log(i) + marginal_log(j)) - log(floored(p, floor_));
    const double slope = g + floor_slope(p, floor_) - (marginal_slope(i) + marginal_slope(j));
    return float((slope - mean_slope_) * (2 * inverse_));
  }

  double loss;

 private:
  FK_DEVICE bool is_floored(const RowSums& row) const { return row.mass * inverse_ < floor_; }
  FK_DEVICE double marginal_slope(const RowSums& row) const {
    return is_floored(row) ? weight_ : 0.0;
  }
  FK_DEVICE double marginal_log(const RowSums& row) const {
    return weight_ * (is_floored(row) ? log_floor_ : row.log_mass - log_mass_);
  }

  const RowSums* rows_;
  const double floor_, weight_;
  double inverse_, log_mass_, log_floor_, mean_slope_;
};

// A warp, or for a wide joint the whole block.
FK_DEVICE Group group_for_head(const Finish& in) {
  return Group(in.classes > Backend::widest_joint ? kThreads : kWarp);
}

// For one head. In a narrow joint a thread has one entry, since its logarithm takes long.
FK_INLINE int coupling_blocks(int k) {
  return k > Backend::widest_joint ? divide_up(k, 4) : divide_up(k * k, kThreads);
}

FK_DEVICE void sum_terms(const Finish& in) {
  Tally own{};
#pragma unroll 4
  for (int64_t part = threadIdx.x; part < in.parts.tallies; part += kThreads) {
    add(own, in.tallies[part]);
  }
  const Group group = group_for_head(in);
  const int groups = kThreads / group.lanes;
  for (int64_t head = threadIdx.x / group.lanes; in.joints && head < in.heads; head += groups) {
    const double loss = Head(in, group, head).loss;
    if (group.lane != 0) continue;
    add(own, {0, 0, loss, 1});
    if (in.per_head) in.unsupervised[head] = float(loss);
  }
  __shared__ Tally tally;
  add_tallies(own, kThreads, &tally);
  __syncthreads();
  if (threadIdx.x == 0) write_terms(in, tally);
}

// The first block writes the losses. Each other one turns some entries of E into their coupling.
__global__ void __launch_bounds__(kThreads) conclude(const Finish in) {
  if (blockIdx.x == 0) return sum_terms(in);
  const int k = int(in.classes), blocks = coupling_blocks(k);
  const int64_t number = (blockIdx.x - 1) / blocks;
  float* const entries = coupling_of(in.saved) + number * k * k;
  const Head head(in, group_for_head(in), number);
  // Loaded in fours, since a load cannot pass the store before it.
  const int step = blocks * kThreads;
  for (int first = (blockIdx.x - 1) % blocks * kThreads + threadIdx.x; first < k * k;
       first += 4 * step) {
    float four[4];
#pragma unroll
    for (int n = 0; n < 4; ++n) four[n] = first + n * step < k * k ? entries[first + n * step] : 0;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (const int at = first + n * step; at < k * k)
        entries[at] = head.coupling(at / k, at % k, four[n]);
    }
  }
}

}  // namespace

int64_t Backend::finish_workspace(int64_t heads, int64_t classes) {
  return heads * classes * int64_t{sizeof(RowSums)};
}

void Backend::finish(Place place, const Finish& in) {
  const int64_t heads = in.joints ? in.heads : 0, rows = heads * in.classes;
  if (in.classes > widest_joint) {
    launch(place, {heads * divide_up(in.classes, kWarps), kThreads}, symmetrise, in);
  } else {
    launch(place, {rows, kThreads}, add_parts, in);
  }
  // The k² entries below a floor f move the loss by less than k² f. Only IID_loss can set f.
  if (in.log_floor * double(in.classes * in.classes) > 1e-8) {
    launch(place, {divide_up(rows, kWarps), kThreads}, apply_floor, in);
  }
  launch(place, {1 + heads * coupling_blocks(int(in.classes)), kThreads}, conclude, in);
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
