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

// A row's probabilities wait in its views' buffers, side by side, where all of its group can read.
template <int kSlots>
FK_DEVICE const float2* share_probabilities(const Tile<kSlots>& tile, const PairRow<kSlots>& row,
                                            const Inputs& in) {
  const Classes<kSlots>& classes = tile.classes;
  const Row<kSlots> p = row.probabilities(kAnchor, in.from_logits);
  const Row<kSlots> q = row.probabilities(kPositive, in.has_positive_logits());
  float2* both = reinterpret_cast<float2*>(tile.spare());
  __syncwarp();
  classes.each([&](int slot) {
    if (classes.has(slot)) both[classes.first + slot] = float2{p[slot], q[slot]};
  });
  __syncwarp();
  return both;
}

// Each view's partner times the coupling matrix.
template <int kSlots>
struct Products {
  Row<kSlots> by_p{}, by_q{};

  FK_DEVICE void add(int slot, float entry, float2 both) {
    by_q[slot] += entry * both.x, by_p[slot] += entry * both.y;
  }
};

template <int kSlots>
FK_DEVICE void differentiate(const Inputs& in, const PairOperands& views, const GradOutputs& given,
                             const Classes<kSlots>& classes, const PairRow<kSlots>& row,
                             const float2* both, Products<kSlots>& products) {
  auto& [by_p, by_q] = products;
  Row<kSlots> p{}, q{}, by_supervised{};
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    if (classes.has(slot)) {
      const float2 own = both[classes.first + slot];
      p[slot] = own.x, q[slot] = own.y;
    } else {
      by_p[slot] = by_q[slot] = 0;  // They have read on past the matrix's row.
    }
  }
  if (has_negative(in.kind)) by_supervised = row.differentiate_negative(given, row.mean(p, q));
  if (views.out[kAnchor].data) row.differentiate_view(given, kAnchor, p, by_p, by_supervised);
  if (views.out[kPositive].data) row.differentiate_view(given, kPositive, q, by_q, by_supervised);
}

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, 4)
    joint_gradients(const Inputs in, const PairOperands views, const GradOutputs given,
                    const RowPlan plan) {
  const Classes<kSlots> classes(plan);
  const int k = plan.classes, groups = kRowThreads >> plan.log_lanes;
  const unsigned head = blockIdx.x % unsigned(in.heads);
  const int64_t first = int64_t{blockIdx.x / unsigned(in.heads)} * 2 * groups;
  const int buffers = band_bytes(plan), tile_bytes = kViews * groups * plan.pitch;
  const Tile<kSlots> even_tile(plan, buffers, kViews, first, in.batch, head);
  const Tile<kSlots> odd_tile(plan, buffers + tile_bytes, kViews, first + groups, in.batch, head);
  const PairRow<kSlots> even(in, views, even_tile), odd(in, views, odd_tile);
  const float* coupling = coupling_of(given.saved) + in.joint_of(head) * k * k;
  const float* band = load_band(coupling, k, 0);
  await_copies();
  __syncthreads();
  const float2* of_even = share_probabilities(even_tile, even, in);
  const float2* of_odd = share_probabilities(odd_tile, odd, in);
  Products<kSlots> even_products, odd_products;
#pragma unroll 1
  for (int j = 0;;) {
    // The matrix is symmetric, so its row j is the column that is needed.
    const float* entries = band + classes.first;
    const int end = smaller(j + band_rows(k), k);
#pragma unroll(kSlots > 5 ? 4 : 2)
    for (; j < end; ++j, entries += k) {
      const float2 even_both = of_even[j], odd_both = of_odd[j];
      classes.each([&](int slot) {
        even_products.add(slot, entries[slot], even_both);
        odd_products.add(slot, entries[slot], odd_both);
      });
    }
    if (j == k) break;
    __syncthreads();
    band = load_band(coupling, k, j);
    await_copies();
    __syncthreads();
  }
  differentiate(in, views, given, classes, even, of_even, even_products);
  differentiate(in, views, given, classes, odd, of_odd, odd_products);
}

}  // namespace

void differentiate_joint(Place place, const Inputs& in, const Backward& call) {
  // A batch that leaves multiprocessors idle is done sooner with more threads to a row.
  constexpr int64_t kFewElements = 1 << 18;
  const bool is_small = in.batch * in.heads * in.classes < kFewElements;
  const RowPlan plan = is_small ? Slots<5>::plan(in.classes) : joint_rows(in.classes);
  const PairOperands views(in, call.gradients, plan, 1);
  const Grid grid{divide_up(in.batch, 2 * kRowThreads / plan.lanes) * in.heads, kRowThreads,
                  band_bytes(plan) + plan.shared_bytes(kRowThreads, 2 * kViews)};
  JointSlots::with(plan, [&](auto slots) {
    launch(place, grid, joint_gradients<decltype(slots)::value>, in, views, call.grad_outputs,
           plan);
  });
}

}  // namespace fk::cuda
