// The forward pass over the rows of every loss that compares views.
#include "cuda/pair.cuh"

namespace fk::cuda {
namespace {

constexpr int kSide = JointPlan::kSide;

// Without a joint, or with one so wide that its product goes to BLAS.
template <int kSlots, bool kTwoViews>
__global__ void __launch_bounds__(kThreads, resident_blocks((kTwoViews ? 3 : 2) * kSlots))
    row_sums(Pair pair, PairSums out, int width) {
  __shared__ Exchange exchange;
  const Classes<kSlots> classes(Group(width, &exchange), pair.classes);
  Tally tally{};
  classes.group.for_items(pair.batch * pair.heads, [&](int64_t item, bool is_present) {
    PairRow<kSlots, kTwoViews> row(pair, classes, item / pair.heads, item % pair.heads, is_present);
    row.sum(out.rows, tally);
    if (kTwoViews) {
      row.write(row.p, row.wide_view(out.probabilities, 0));
      row.write(row.q, row.wide_view(out.probabilities, 1));
    }
  });
  write_tally(tally, &exchange, out.tallies);
}

// Sixteen rows of one view, transposed, so that one load fetches a class of four rows. The fifth
// column is padding, which spreads the classes over the memory banks.
template <int kSlots>
struct Tile {
  float4 fours[kSlots * kSide][kSide / 4 + 1];

  FK_DEVICE float& at(int c, int row) { return reinterpret_cast<float*>(fours[c])[row]; }
};

// The thread at (down, across) of the square owns J[down + 16a][across + 16b] for all a and b.
template <int kSlots>
class JointShare {
 public:
  FK_DEVICE explicit JointShare(const Group& group) : down_(group.number), across_(group.lane) {}

  FK_DEVICE void add(const Tile<kSlots>& p, const Tile<kSlots>& q) {
#pragma unroll
    for (int four = 0; four < kSide / 4; ++four) {
      float4 right[kSlots];
#pragma unroll
      for (int b = 0; b < kSlots; ++b) right[b] = q.fours[across_ + b * kSide][four];
#pragma unroll
      for (int a = 0; a < kSlots; ++a) {
        const float4 left = p.fours[down_ + a * kSide][four];
#pragma unroll
        for (int b = 0; b < kSlots; ++b) {
          float& sum = sums_[a][b];
          sum = fmaf(left.y, right[b].y, fmaf(left.x, right[b].x, sum));
          sum = fmaf(left.w, right[b].w, fmaf(left.z, right[b].z, sum));
        }
      }
    }
  }

  // Writes (J + Jᵀ) / 2, which is all that the loss depends on. Transposing here, through shared
  // memory, lets the finishing step read every part along its rows.
  FK_DEVICE void write_symmetric(Tile<kSlots>& spare, int k, float* joint) const {
#pragma unroll
    for (int a = 0; a < kSlots; ++a) {
#pragma unroll
      for (int b = 0; b < kSlots; ++b) spare.at(down_ + b * kSide, across_) = sums_[b][a];
      __syncthreads();
#pragma unroll
      for (int b = 0; b < kSlots; ++b) {
        const int i = down_ + a * kSide, j = across_ + b * kSide;
        if (i < k && j < k) joint[i * k + j] = 0.5f * (sums_[a][b] + spare.at(j, down_));
      }
      __syncthreads();
    }
  }

 private:
  const int down_, across_;
  float sums_[kSlots][kSlots] = {};
};

// A block sums one part of the batch for one head.
template <int kSlots>
__global__ void __launch_bounds__(kThreads, resident_blocks(5 * kSlots))
    joint_sums(Pair pair, PairSums out, int part_rows) {
  __shared__ Exchange exchange;
  __shared__ Tile<kSlots> p, q;
  const Classes<kSlots> classes(Group(kSide, &exchange), pair.classes);
  const Group& group = classes.group;
  const int64_t head = blockIdx.x % pair.heads, begin = blockIdx.x / pair.heads * part_rows;
  JointShare<kSlots> share(group);
  Tally tally{};
  for (int64_t first = begin; first < begin + part_rows && first < pair.batch; first += kSide) {
    const int64_t own = first + group.number;
    PairRow<kSlots, true> row(pair, classes, own, head, own < pair.batch);
    row.sum(out.rows, tally);
    classes.each([&](int slot) {
      p.at(classes.class_of(slot), group.number) = row.p[slot];
      q.at(classes.class_of(slot), group.number) = row.q[slot];
    });
    __syncthreads();
    share.add(p, q);
    __syncthreads();
  }
  const int k = int(pair.classes);
  share.write_symmetric(p, k, out.joints + int64_t{blockIdx.x} * k * k);
  write_tally(tally, &exchange, out.tallies);
}

}  // namespace

Parts Backend::parts(int64_t batch, int64_t heads, int64_t classes, bool with_joint) {
  if (!with_joint) return {RowPlan(classes).blocks(batch * heads), 0};
  const int rows = JointPlan::rows_per_part(batch, heads, classes);
  const int64_t joints = std::max<int64_t>(divide_up(batch, rows), 1);
  return {joints * heads, joints};
}

void Backend::pair_sums(Place place, const Pair& pair, const PairSums& out) {
  const int64_t blocks = parts(pair.batch, pair.heads, pair.classes, out.joints).tallies;
  if (out.joints) {
    const int rows = JointPlan::rows_per_part(pair.batch, pair.heads, pair.classes);
    return JointPlan::with_slots(pair.classes, [&](auto slots) {
      launch(place, blocks, joint_sums<decltype(slots)::value>, pair, out, rows);
    });
  }
  const RowPlan plan(pair.classes);
  plan.with_slots([&](auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    const auto kernel = pair.two_views ? row_sums<kSlots, true> : row_sums<kSlots, false>;
    launch(place, blocks, kernel, pair, out, plan.width);
  });
}

}  // namespace fk::cuda
