// The forward pass of a loss with a joint. A block sums one part of the batch for one head.
//
// It takes turns: its groups put the probabilities of a row each in shared memory, and then every
// thread adds their products to its own square of J, while the next rows are on their way.
#include "cuda/pair.cuh"

namespace fk::cuda {
namespace {

constexpr int kThreads = 256, kResident = 2;

// The side of a thread's square. With 8, four loads of shared memory feed 64 multiply-adds.
FK_INLINE constexpr int side_of(int slots) { return slots > 5 ? 8 : 4; }

// Divides a thread's number with one product.
struct Divisor {
  int value, inverse;

  explicit Divisor(int of = 1) : value(of), inverse(divide_up(1 << 20, of)) {}

  FK_DEVICE int into(int number) const { return number * inverse >> 20; }
};

struct JointPlan {
  RowPlan rows;
  int turn_rows;
  Divisor across, squares;  // along J's side, and in all
  int splits;               // threads that own the same square, and share out a turn's rows
  int pitch;                // floats from row to row of the probabilities
  int64_t part_rows;

  explicit JointPlan(const Inputs& in) : rows(joint_rows(in.classes)) {
    const int side = side_of(rows.slots);
    turn_rows = kThreads / rows.lanes;
    across = Divisor(divide_up(rows.classes, side));
    squares = Divisor(across.value * across.value);
    splits = std::min(kThreads / squares.value, turn_rows);
    pitch = across.value * side | 8;
    // One wave if that leaves few enough rows to add up in float32. A part costs a k×k matrix.
    constexpr int kMostSummed = 128;
    const int64_t parts = std::max<int64_t>(kMultiprocessors * kResident / in.heads, 1);
    const int64_t wanted = std::max<int64_t>(divide_up(in.batch, parts), rows.classes / 2);
    const int64_t most = std::min(kMostSummed * splits, 4 * kMostSummed) / turn_rows;
    part_rows = std::min(divide_up(wanted, turn_rows), most) * turn_rows;
  }

  FK_INLINE int probability_bytes() const { return 2 * turn_rows * pitch * int{sizeof(float)}; }
};

// A thread's square of J. Its rows and columns come in runs of four, spread so that neighbouring
// threads load neighbouring vectors.
template <int kSide>
class Square {
 public:
  static constexpr int kRuns = kSide / 4;
  static constexpr int kSpareBytes = kThreads * 2 * kSide * sizeof(float);

  FK_DEVICE explicit Square(const JointPlan& plan) : plan_(plan) {}

  FK_DEVICE void add(const float4* p, const float4* q) {
    const int split = plan_.squares.into(threadIdx.x), across = plan_.across.value;
    if (split >= plan_.splits) return;
    const int own = int(threadIdx.x) - split * plan_.squares.value, down = plan_.across.into(own);
    const int pitch = plan_.pitch / 4;
    p += split * pitch + down, q += split * pitch + (own - down * across);
#pragma unroll 1
    for (int row = split; row < plan_.turn_rows; row += plan_.splits) {
      float left[kSide], right[kSide];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        unpack(p[run * across], left + 4 * run), unpack(q[run * across], right + 4 * run);
      }
#pragma unroll
      for (int n = 0; n < kSide * kSide; ++n) {
        sums_[n / kSide][n % kSide] += left[n / kSide] * right[n % kSide];
      }
      p += plan_.splits * pitch, q += plan_.splits * pitch;
    }
  }

  // Writes (J + Jᵀ) / 2, which is all that the loss depends on, a row of every square at a time.
  // Transposing here lets the finishing step read every part along its rows.
  FK_DEVICE void write_symmetric(float4* spare, float* joint) const {
    const int k = plan_.rows.classes, across = plan_.across.value, own = int(threadIdx.x);
    float4 *const rows = spare, *const columns = spare + kRuns * kThreads;
#pragma unroll
    for (int a = 0; a < kSide; ++a) {
      __syncthreads();
#pragma unroll
      for (int b = 0; b < kSide; b += 4) {
        const auto& s = sums_;
        rows[b / 4 * kThreads + own] = float4{s[a][b], s[a][b + 1], s[a][b + 2], s[a][b + 3]};
        columns[b / 4 * kThreads + own] = float4{s[b][a], s[b + 1][a], s[b + 2][a], s[b + 3][a]};
      }
      __syncthreads();
      // A thread adds up a run of four entries.
#pragma unroll 1
      for (int item = own; item < kRuns * plan_.squares.value; item += kThreads) {
        const int line = plan_.across.into(item), other = item - line * across;
        const int square = line / kRuns, run = line % kRuns;
        const int i = (a / 4 * across + square) * 4 + a % 4, j = (run * across + other) * 4;
        add_splits(rows + run * kThreads + square * across + other,
                   columns + run * kThreads + other * across + square, i < k ? k - j : 0,
                   joint + (i * k + j));
      }
    }
  }

 private:
  static FK_DEVICE void unpack(float4 four, float* to) {
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
  }

  FK_DEVICE void add_splits(const float4* row, const float4* column, int count, float* out) const {
    const int stride = plan_.squares.value;
    float sums[4] = {};
#pragma unroll 1
    for (int split = 0; split < plan_.splits; ++split) {
      float along[4], down[4];
      unpack(row[split * stride], along), unpack(column[split * stride], down);
#pragma unroll
      for (int n = 0; n < 4; ++n) sums[n] += along[n] + down[n];
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (n < count) out[n] = 0.5f * sums[n];
    }
  }

  const JointPlan& plan_;
  float sums_[kSide][kSide] = {};
};

template <int kSlots>
__global__ void __launch_bounds__(kThreads, kResident)
    joint_sums(const Inputs in, const PairOperands views, const Sums out, const JointPlan plan) {
  float* const probabilities = reinterpret_cast<float*>(shared_memory());
  const int view_floats = plan.turn_rows * plan.pitch;
  const unsigned head = blockIdx.x % unsigned(in.heads), part = blockIdx.x / unsigned(in.heads);
  const int64_t begin = part * plan.part_rows;
  const int rows = int(smaller(plan.part_rows, in.batch - begin));
  Square<side_of(kSlots)> square(plan);
  Tally tally{};
#pragma unroll 1
  for (int done = 0;; done += plan.turn_rows) {
    const Tile<kSlots> tile(plan.rows, plan.probability_bytes(), kViews, begin + done, begin + rows,
                            head);
    const PairRow<kSlots> row(in, views, tile);
    if (done > 0) {
      square.add(reinterpret_cast<float4*>(probabilities),
                 reinterpret_cast<float4*>(probabilities + view_floats));
    }
    if (done >= rows) break;
    await_copies();
    __syncthreads();
    const int own = (int(threadIdx.x) >> plan.rows.log_lanes) * plan.pitch;
    row.sum(tally, [&](Buffer view, const Row<kSlots>& p) {
      tile.classes.write(p, {(own + view * view_floats) * int{sizeof(float)}, Type::float32});
    });
    __syncthreads();
  }
  square.write_symmetric(reinterpret_cast<float4*>(probabilities),
                         out.joints + blockIdx.x * in.classes * in.classes);
  write_tally(tally, kThreads, out.tallies);
}

}  // namespace

int64_t joint_parts(const Inputs& in) {
  return std::max<int64_t>(divide_up(in.batch, JointPlan(in).part_rows), 1);
}

void sum_joint(Place place, const Inputs& in, const Sums& out) {
  const JointPlan plan(in);
  const PairOperands views(in, {}, plan.rows, 1);
  JointSlots::with(plan.rows, [&](auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    const int bytes = std::max(plan.probability_bytes() + plan.rows.shared_bytes(kThreads, kViews),
                               Square<side_of(kSlots)>::kSpareBytes);
    launch(place, {joint_parts(in) * in.heads, kThreads, bytes}, joint_sums<kSlots>, in, views, out,
           plan);
  });
}

}  // namespace fk::cuda
