// The forward pass of a loss with a joint. A block sums one part of the batch for one head.
//
// It takes turns: its groups put the probabilities of a row each in shared memory, and then every
// warp adds their products to its own band of 16 rows of J.
#include "cuda/pair.cuh"
#include "cuda/tensor_cores.cuh"

namespace fk::cuda {
namespace {

template <int kSlots>
struct Layout {
  static constexpr int kClasses = kJointLanes * kSlots, kBands = divide_up(kClasses, 16);
  static constexpr int kThreads = kWarp * kBands;
  // More than 48 rows of 128 classes would not fit the shared memory of sm_75.
  static constexpr int kTurnRows = smaller(kThreads / kJointLanes, 48);
  // Floats from row to row. At an odd multiple of 8, the four rows of a factor share no bank.
  static constexpr int kPitch = kClasses | 8;
  // A square of 16 × 16 sums, on its way to its mirror image.
  static constexpr int kSquarePitch = 20, kSquare = 16 * kSquarePitch;
  static constexpr int kSharedBytes =
      4 * std::max(2 * kTurnRows * kPitch, kBands*(kBands + 1) / 2 * kSquare);
  static constexpr int kResident = kSlots > 22 ? 1 : 16 / kBands;

  // One wave, if that leaves few enough rows to add up in float32. A part costs a k×k matrix.
  static int64_t part_rows(const Inputs& in) {
    constexpr int64_t kMostRows = 1024;
    const int64_t parts = std::max<int64_t>(kMultiprocessors * kResident / in.heads, 1);
    const int64_t wanted = std::clamp(divide_up(in.batch, parts), in.classes / 2 + 1, kMostRows);
    return divide_up(wanted, 8) * 8;
  }
};

// A warp's band of J, as tiles of 16 × 8 sums.
template <int kSlots>
class Band {
 public:
  using L = Layout<kSlots>;

  // Adds the products of eight rows.
  FK_DEVICE void add(const float* p, const float* q) {
    constexpr int kFourRows = 4 * L::kPitch;
    p += t_ * L::kPitch + 16 * band_ + g_, q += t_ * L::kPitch + g_;
    // The last band may read on into the next row, for sums that are never stored.
    const Left left({p[0], p[8], p[kFourRows], p[kFourRows + 8]});
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float products[4] = {};
      add_product(products, left, Right({q[8 * tile], q[8 * tile + kFourRows]}));
#pragma unroll
      for (int n = 0; n < 4; ++n) sums_[tile][n] += products[n];
    }
  }

  // Writes (J + Jᵀ) / 2, which is all that the loss depends on. Transposing here lets the finishing
  // step read every part along its rows. The squares above the diagonal go to those below it.
  FK_DEVICE void write_symmetric(float* spare, float* joint, int k) const {
    const auto square = [&](int upper, int lower) {
      return spare + (lower * (lower + 1) / 2 + upper) * L::kSquare;
    };
    each_sum([&](int other) { return other >= band_; },
             [&](int other, int i, int j, float sum) {
               square(band_, other)[j * L::kSquarePitch + i] = sum;
             });
    __syncthreads();
    each_sum([&](int other) { return other <= band_; },
             [&](int other, int i, int j, float sum) {
               const int row = 16 * band_ + i, column = 16 * other + j;
               if (row >= k || column >= k) return;
               const float mean = 0.5f * (sum + square(other, band_)[i * L::kSquarePitch + j]);
               joint[row * k + column] = mean;
               if (other < band_) joint[column * k + row] = mean;
             });
  }

 private:
  static constexpr int kTiles = kSlots / 2;

  // Calls use(band of columns, row and column within the square, sum) in the bands that are wanted.
  template <class IsWanted, class Use>
  FK_DEVICE void each_sum(IsWanted is_wanted, Use use) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (!is_wanted(tile / 2)) continue;
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        use(tile / 2, g_ + n / 2 * 8, tile % 2 * 8 + 2 * t_ + n % 2, sums_[tile][n]);
      }
    }
  }

  const int band_ = threadIdx.x / kWarp, g_ = threadIdx.x % kWarp / 4, t_ = threadIdx.x % 4;
  float sums_[kTiles][4] = {};
};

template <int kSlots>
__global__ void __launch_bounds__(Layout<kSlots>::kThreads, Layout<kSlots>::kResident)
    joint_sums(const Inputs in, const PairOperands views, const Sums out, int64_t part_rows) {
  using L = Layout<kSlots>;
  constexpr int kViewFloats = L::kTurnRows * L::kPitch;
  const RowPlan plan(in.classes, kSlots, kLogJointLanes);
  float* const probabilities = reinterpret_cast<float*>(shared_memory());
  const unsigned head = blockIdx.x % unsigned(in.heads), part = blockIdx.x / unsigned(in.heads);
  const int64_t begin = part * part_rows, end = smaller(begin + part_rows, in.batch);
  const int own_row = threadIdx.x / kJointLanes;
  Band<kSlots> band;
  Tally tally{};
#pragma unroll 1
  for (int64_t first = begin; first < end; first += L::kTurnRows) {
    const int rows = int(smaller<int64_t>(end - first, L::kTurnRows));
    if (own_row / 8 * 8 < rows) {
      const Tile<kSlots> tile(plan, first, end, head);
      PairRow<kSlots>(in, views, tile).sum(tally, [&](Buffer view, const Row<kSlots>& p) {
        float* const row = probabilities + view * kViewFloats + own_row * L::kPitch;
#pragma unroll
        for (int slot = 0; slot < kSlots; slot += 2) {
          *reinterpret_cast<float2*>(row + tile.classes.class_of(slot)) = {p[slot], p[slot + 1]};
        }
      });
    }
    __syncthreads();
#pragma unroll 1
    for (int row = 0; row < rows; row += 8) {
      band.add(probabilities + row * L::kPitch, probabilities + kViewFloats + row * L::kPitch);
    }
    __syncthreads();
  }
  band.write_symmetric(probabilities, out.joints + blockIdx.x * in.classes * in.classes,
                       plan.classes);
  add_tallies(tally, L::kThreads, out.tallies + blockIdx.x);
}

}  // namespace

int64_t joint_parts(const Inputs& in) {
  int64_t parts = 0;
  RowSlots::with(joint_rows(in), [&](auto slots) {
    parts = divide_up(in.batch, Layout<decltype(slots)::value>::part_rows(in));
  });
  return std::max<int64_t>(parts, 1);
}

void sum_joint(Place place, const Inputs& in, const Sums& out) {
  const RowPlan plan = joint_rows(in);
  RowSlots::with(plan, [&](auto slots) {
    using L = Layout<decltype(slots)::value>;
    launch(place, {joint_parts(in) * in.heads, L::kThreads, L::kSharedBytes},
           joint_sums<decltype(slots)::value>, in, PairOperands(in, {}, plan, 0), out,
           L::part_rows(in));
  });
}

}  // namespace fk::cuda
