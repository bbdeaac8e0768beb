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

struct JointPlan {
  RowPlan rows;
  int turn_rows;
  int across;  // squares along J's side
  int splits;  // threads that own the same square, and share out a turn's rows
  int pitch;   // floats from row to row of the probabilities
  int64_t part_rows;

  explicit JointPlan(const Inputs& in) : rows(JointSlots::plan(in.classes)) {
    const int side = side_of(rows.slots);
    turn_rows = kThreads / rows.lanes;
    across = divide_up(rows.classes, side);
    splits = std::min(kThreads / (across * across), turn_rows);
    pitch = across * side | 8;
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
    const int across = plan_.across, own = int(threadIdx.x) % (across * across);
    const int split = int(threadIdx.x) / (across * across), pitch = plan_.pitch / 4;
    if (split >= plan_.splits) return;
    p += split * pitch + own / across, q += split * pitch + own % across;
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
    const int k = plan_.rows.classes, across = plan_.across, squares = across * across;
    float4 *const rows = spare, *const columns = spare + kRuns * kThreads;
    const int own = int(threadIdx.x), down = own / (kRuns * across), four = own % (kRuns * across);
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
#pragma unroll 1
      for (int square = down; square < across; square += kThreads / (kRuns * across)) {
        const int i = (a / 4 * across + square) * 4 + a % 4;
        if (i >= k || down >= kThreads / (kRuns * across)) break;
        const int run = four >= across, other = four - run * across;
        add_splits(rows + run * kThreads + square * across + other,
                   columns + run * kThreads + other * across + square, squares, k - 4 * four,
                   joint + i * k + 4 * four);
      }
    }
  }

 private:
  static FK_DEVICE void unpack(float4 four, float* to) {
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
  }

  FK_DEVICE void add_splits(const float4* row, const float4* column, int stride, int count,
                            float* out) const {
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
    joint_sums(const Inputs in, const Sums out, const JointPlan plan) {
  const Classes<kSlots> classes(plan.rows);
  float* const probabilities = reinterpret_cast<float*>(shared_memory());
  const int view_floats = plan.turn_rows * plan.pitch;
  const unsigned head = blockIdx.x % unsigned(in.heads), part = blockIdx.x / unsigned(in.heads);
  const int64_t begin = part * plan.part_rows;
  const int rows = int(smaller(plan.part_rows, in.batch - begin));
  Square<side_of(kSlots)> square(plan);
  Tally tally{};
#pragma unroll 1
  for (int done = 0;; done += plan.turn_rows) {
    const Tile tile(plan.rows, shared_memory() + plan.probability_bytes(), kViews, begin + done,
                    begin + rows, 1, head);
    const PairRow<kSlots> row(in, classes, tile, in.anchor, in.positive);
    if (done > 0) {
      square.add(reinterpret_cast<float4*>(probabilities),
                 reinterpret_cast<float4*>(probabilities + view_floats));
    }
    if (done >= rows) break;
    await_copies();
    __syncthreads();
    float* own = probabilities + (int(threadIdx.x) >> plan.rows.log_lanes) * plan.pitch;
    row.sum(tally, [&](Buffer view, const Row<kSlots>& p) {
      classes.write(p, {reinterpret_cast<char*>(own + view * view_floats), Type::float32});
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
  JointSlots::with(plan.rows, [&](auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    const int bytes = std::max(plan.probability_bytes() + plan.rows.shared_bytes(kThreads, kViews),
                               Square<side_of(kSlots)>::kSpareBytes);
    launch(place, {joint_parts(in) * in.heads, kThreads, bytes}, joint_sums<kSlots>, in, out, plan);
  });
}

}  // namespace fk::cuda
