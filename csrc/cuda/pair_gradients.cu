// The backward pass over the rows of every loss that compares views. It computes the softmaxes
// again, which costs less than writing them and reading them back.
#include "cuda/pair.cuh"

namespace fk::cuda {
namespace {

constexpr int kSide = JointPlan::kSide;

// Without a joint, or with the products of a wide one given.
template <int kSlots, bool kTwoViews>
__global__ void __launch_bounds__(kThreads, resident_blocks((kTwoViews ? 3 : 2) * kSlots))
    row_gradients(Pair pair, Upstream up, PairGradients out, int width) {
  __shared__ Exchange exchange;
  const Classes<kSlots> classes(Group(width, &exchange), pair.classes);
  classes.group.for_items(pair.batch * pair.heads, [&](int64_t item, bool is_present) {
    PairRow<kSlots, kTwoViews> row(pair, classes, item / pair.heads, item % pair.heads, is_present);
    Row<kSlots> by_p{}, by_q{};
    if (kTwoViews) {
      by_p = row.read(row.wide_view(out.pulls, 1), is_present);
      by_q = row.read(row.wide_view(out.pulls, 0), is_present);
    }
    row.normalise();
    row.differentiate(up, out, by_p, by_q);
  });
}

// A block has 32 rows of one head. A group takes two, so that every entry of the coupling matrix
// that a thread loads serves four products.
template <int kSlots>
__global__ void __launch_bounds__(kThreads, resident_blocks(6 * kSlots))
    joint_gradients(Pair pair, Upstream up, PairGradients out) {
  // The padding puts the two groups of a warp in different memory banks.
  __shared__ float4 probabilities[kSide][kSlots * kSide + 1];
  const Classes<kSlots> classes(Group(kSide, nullptr), pair.classes);
  const int64_t head = blockIdx.x % pair.heads;
  const int64_t row = (blockIdx.x / pair.heads * kSide + classes.group.number) * 2;
  PairRow<kSlots, true> even(pair, classes, row, head, row < pair.batch);
  PairRow<kSlots, true> odd(pair, classes, row + 1, head, row + 1 < pair.batch);
  even.normalise();
  odd.normalise();

  float4* own = probabilities[classes.group.number];
  classes.each([&](int slot) {
    own[classes.class_of(slot)] = make_float4(even.p[slot], even.q[slot], odd.p[slot], odd.q[slot]);
  });
  __syncwarp();

  const int k = int(pair.classes);
  const float* coupling = coupling_of(up.saved) + head * k * k + classes.group.lane;
  Row<kSlots> even_by_p{}, even_by_q{}, odd_by_p{}, odd_by_q{};
#pragma unroll 4
  for (int j = 0; j < k; ++j) {
    const float4 four = own[j];
    classes.each([&](int slot) {
      // The matrix is symmetric, so its row j is the column that is needed.
      const float entry = classes.has(slot) ? __ldg(coupling + j * k + slot * kSide) : 0.0f;
      even_by_q[slot] += entry * four.x;
      even_by_p[slot] += entry * four.y;
      odd_by_q[slot] += entry * four.z;
      odd_by_p[slot] += entry * four.w;
    });
  }
  even.differentiate(up, out, even_by_p, even_by_q);
  odd.differentiate(up, out, odd_by_p, odd_by_q);
}

}  // namespace

void Backend::pair_gradients(Place place, const Pair& pair, const Upstream& up,
                             const PairGradients& out) {
  if (pair.batch == 0) return;
  if (pair.two_views && !out.pulls) {
    const int64_t blocks = divide_up(pair.batch, 2 * kSide) * pair.heads;
    return JointPlan::with_slots(pair.classes, [&](auto slots) {
      launch(place, blocks, joint_gradients<decltype(slots)::value>, pair, up, out);
    });
  }
  const RowPlan plan(pair.classes);
  plan.with_slots([&](auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    const auto kernel = pair.two_views ? row_gradients<kSlots, true> : row_gradients<kSlots, false>;
    launch(place, plan.blocks(pair.batch * pair.heads), kernel, pair, up, out, plan.width);
  });
}

}  // namespace fk::cuda
