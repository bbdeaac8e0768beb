// The backward pass of a loss with a joint. It computes the softmaxes again, which costs less than
// writing them and reading them back.
//
// A block has rows of one head. A group takes two, so that every entry of the coupling matrix that
// a thread loads serves four products.
#include "cuda/pair.cuh"

namespace fk::cuda {
namespace {

// The rows of the coupling matrix that shared memory holds at once: all, up to 72 classes.
FK_INLINE int band_rows(int classes) { return smaller(classes, 72 * 72 / classes); }

// With room for a start within a vector, and for the slots past the last class.
FK_INLINE int band_bytes(const RowPlan& plan) {
  const int floats = (band_rows(plan.classes) - 1) * plan.classes + plan.lanes * plan.slots;
  return (divide_up(floats, 4) + 1) * kVector;
}

// Starts to fetch the band of a coupling matrix from row `first` on.
FK_DEVICE const float* load_band(const float* coupling, int k, int first) {
  char* global = reinterpret_cast<char*>(const_cast<float*>(coupling + first * k));
  char* shared = shared_memory() + misalignment(global);
  const int bytes = smaller(band_rows(k), k - first) * k * int{sizeof(float)};
  Run{global, shared, bytes, int(threadIdx.x), kRowThreads}.copy<ToShared>();
  return reinterpret_cast<const float*>(shared);
}

// The two views of a group's two rows.
template <int kSlots>
struct Four {
  Row<kSlots> even_p, even_q, odd_p, odd_q;
};

// The matrix is symmetric, so its row j is the column that is needed.
template <int kSlots>
FK_DEVICE void add_products(const Classes<kSlots>& classes, const float* band, int k,
                            const float4* probabilities, int rows, Four<kSlots>& by) {
  band += classes.first;
#pragma unroll 2
  for (int j = 0; j < rows; ++j, band += k) {
    const float4 four = probabilities[j];
    classes.each([&](int slot) {
      const float entry = band[slot];
      by.even_q[slot] += entry * four.x, by.even_p[slot] += entry * four.y;
      by.odd_q[slot] += entry * four.z, by.odd_p[slot] += entry * four.w;
    });
  }
}

template <int kSlots>
FK_DEVICE void differentiate(const Inputs& in, const Backward& call, const Classes<kSlots>& classes,
                             const PairRow<kSlots>& row, const Row<kSlots>& p, const Row<kSlots>& q,
                             Row<kSlots>& by_p, Row<kSlots>& by_q) {
  // Slots past the last class have read on into the next row, or into memory that holds anything.
  classes.each([&](int slot) {
    if (!classes.has(slot)) by_p[slot] = by_q[slot] = 0;
  });
  Row<kSlots> by_supervised{};
  if (has_negative(in.kind)) by_supervised = row.differentiate_negative(call, row.mean(p, q));
  if (call.gradients.anchor.data) row.differentiate_view(call, kAnchor, p, by_p, by_supervised);
  if (call.gradients.positive.data) row.differentiate_view(call, kPositive, q, by_q, by_supervised);
}

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, 4)
    joint_gradients(const Inputs in, const Backward call, const RowPlan plan) {
  const Classes<kSlots> classes(plan);
  const int k = plan.classes, groups = kRowThreads >> plan.log_lanes;
  const unsigned head = blockIdx.x % unsigned(in.heads);
  const int64_t first = int64_t{blockIdx.x / unsigned(in.heads)} * 2 * groups;
  char* const buffers = shared_memory() + band_bytes(plan);
  const int tile_bytes = kViews * groups * plan.pitch;
  const Tile even_tile(plan, buffers, kViews, first, in.batch, 1, head);
  const Tile odd_tile(plan, buffers + tile_bytes, kViews, first + groups, in.batch, 1, head);
  const PairRow<kSlots> even(in, classes, even_tile, in.anchor, in.positive);
  const PairRow<kSlots> odd(in, classes, odd_tile, in.anchor, in.positive);
  const float* coupling = coupling_of(call.grad_outputs.saved) + int64_t{head} * k * k;
  const float* band = load_band(coupling, k, 0);
  await_copies();
  __syncthreads();
  const Four<kSlots> own{
      even.probabilities(kAnchor, in.from_logits), even.probabilities(kPositive, in.from_logits),
      odd.probabilities(kAnchor, in.from_logits), odd.probabilities(kPositive, in.from_logits)};
  // The four go side by side, into the buffers of the views: half of the classes in each tile's.
  const int half = divide_up(k, 2);
  const auto at = [&](int c) {
    return even_tile.spare<float4>() + (c < half ? c : c - half + tile_bytes / kVector);
  };
  __syncwarp();
  classes.each([&](int slot) {
    const int c = classes.first + slot;
    if (c >= k) return;
    *at(c) = float4{own.even_p[slot], own.even_q[slot], own.odd_p[slot], own.odd_q[slot]};
  });
  __syncwarp();
  Four<kSlots> by{};
#pragma unroll 1
  for (int j = 0, band_first = 0; j < k;) {
    if (j == band_first + band_rows(k)) {
      __syncthreads();
      band = load_band(coupling, k, band_first = j);
      await_copies();
      __syncthreads();
    }
    const int end = smaller(band_first + band_rows(k), j < half ? half : k);
    add_products(classes, band + (j - band_first) * k, k, at(j), end - j, by);
    j = end;
  }
  differentiate(in, call, classes, even, own.even_p, own.even_q, by.even_p, by.even_q);
  differentiate(in, call, classes, odd, own.odd_p, own.odd_q, by.odd_p, by.odd_q);
}

}  // namespace

void differentiate_joint(Place place, const Inputs& in, const Backward& call) {
  const RowPlan plan = JointSlots::plan(in.classes);
  const Grid grid{divide_up(in.batch, 2 * kRowThreads / plan.lanes) * in.heads, kRowThreads,
                  band_bytes(plan) + plan.shared_bytes(kRowThreads, 2 * kViews)};
  JointSlots::with(plan, [&](auto slots) {
    launch(place, grid, joint_gradients<decltype(slots)::value>, in, call, plan);
  });
}

}  // namespace fk::cuda
