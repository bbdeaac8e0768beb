// The backward pass of a loss with a joint. It computes the softmaxes again, which costs less than
// writing them and reading them back.
//
// A warp's eight rows of both views are the 16 rows of a left factor. With each 8 classes taken in
// the order 0, 2, 4, 6, 1, 3, 5, 7, that factor and the result both lie as rows already do.
#include "cuda/pair.cuh"
#include "cuda/tensor_cores.cuh"

namespace fk::cuda {
namespace {

constexpr int kTurnRows = kRowThreads / kJointLanes;

// A thread holds both views' probabilities and products.
FK_INLINE constexpr int resident(int slots) { return slots <= 10 ? 4 : slots <= 18 ? 3 : 2; }

// A head's coupling matrix in shared memory, as right factors of 8 × 8 with zeros past its edges.
template <int kSlots>
class Coupling {
 public:
  static constexpr int kTiles = kSlots / 2, kBytes = kTiles * kTiles * kWarp * sizeof(float2);

  // The matrix is symmetric, so a lane's two entries of a column are neighbours in a row.
  FK_DEVICE Coupling(const float* matrix, int k) {
    constexpr int kWarps = kRowThreads / kWarp, kRounds = divide_up(kTiles, kWarps);
    const int warp = threadIdx.x / kWarp, g = threadIdx.x % kWarp / 4, first = threadIdx.x % 4 * 2;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int tile = round * kWarps + warp, row = 8 * tile + g, left = row < k ? k - first : 0;
      const float* const own = matrix + (row * k + first);
      const auto entry = [&](int column) { return column < left ? own[column] : 0.0f; };
#pragma unroll
      for (int step = 0; step < kTiles; ++step) {
        const float2 entries{entry(8 * step), entry(8 * step + 1)};
        if (tile < kTiles) *factor(step, tile) = entries;
      }
    }
    __syncthreads();
  }

  // Each view's partner times the matrix.
  FK_DEVICE void multiply(const Row<kSlots>& p, const Row<kSlots>& q, Row<kSlots>& by_p,
                          Row<kSlots>& by_q) const {
    float sums[kTiles][4] = {};
#pragma unroll
    for (int step = 0; step < kTiles; ++step) {
      const Left left({q[2 * step], p[2 * step], q[2 * step + 1], p[2 * step + 1]});
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const float2 entries = *factor(step, tile);
        add_product(sums[tile], left, Right({entries.x, entries.y}, Split::truncating));
      }
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      by_p[slot] = sums[slot / 2][slot % 2], by_q[slot] = sums[slot / 2][2 + slot % 2];
    }
  }

 private:
  static FK_DEVICE float2* factor(int step, int tile) {
    return reinterpret_cast<float2*>(shared_memory()) + threadIdx.x % kWarp +
           (step * kTiles + tile) * kWarp;
  }
};

// A block takes every so many turns of one head's rows.
template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident(kSlots))
    joint_gradients(const Inputs in, const PairOperands views, const GradOutputs grad_outputs) {
  const RowPlan plan(in.classes, kSlots, kLogJointLanes);
  const unsigned heads = unsigned(in.heads), head = blockIdx.x % heads;
  const int k = plan.classes;
  const Coefficients given = coefficients_of(grad_outputs, head);
  const Coupling<kSlots> coupling(coupling_of(grad_outputs.saved) + in.joint_of(head) * k * k, k);
  const int64_t step = int64_t{gridDim.x / heads} * kTurnRows;
#pragma unroll 1
  for (int64_t first = int64_t{blockIdx.x / heads} * kTurnRows; first < in.batch; first += step) {
    const Tile<kSlots> tile(plan, first, in.batch, head);
    const PairRow<kSlots> row(in, views, tile);
    const Row<kSlots> p = row.probabilities(kAnchor, in.from_logits);
    const Row<kSlots> q = row.probabilities(kPositive, in.has_positive_logits());
    Row<kSlots> by_p, by_q, by_supervised{};
    if (has_negative(in.kind)) by_supervised = row.differentiate_negative(given, row.mean(p, q));
    coupling.multiply(p, q, by_p, by_q);
    if (views.out[kAnchor].data) row.differentiate_view(given, kAnchor, p, by_p, by_supervised);
    if (views.out[kPositive].data) row.differentiate_view(given, kPositive, q, by_q, by_supervised);
  }
}

}  // namespace

void differentiate_joint(Place place, const Inputs& in, const Backward& call) {
  const RowPlan plan = joint_rows(in);
  // One wave, as each block first copies the coupling matrix.
  const int64_t wave = std::max<int64_t>(kMultiprocessors * resident(plan.slots) / in.heads, 1);
  const int64_t blocks = std::min(divide_up(in.batch, kTurnRows), wave) * in.heads;
  RowSlots::with(plan, [&](auto slots) {
    constexpr int kSlots = decltype(slots)::value;
    launch(place, {blocks, kRowThreads, Coupling<kSlots>::kBytes}, joint_gradients<kSlots>, in,
           PairOperands(in, call.gradients, plan, 0), call.grad_outputs);
  });
}

}  // namespace fk::cuda
