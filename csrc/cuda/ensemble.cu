#include "cuda/ensemble.cuh"
#include "cuda/softmax.cuh"

namespace fk::cuda {
namespace {

constexpr int kThreads = 256, kBuffers = 1;

// Integer atomics give the same result in any order of the threads.
__global__ void __launch_bounds__(kThreads) mark_rows(const Inputs in, Mark* marks, bool clear) {
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t sample = row < in.batch ? sample_of(in, row) : -1;
  if (sample < 0) return;
  if (clear) {
    atomicExch(&marks[sample].rows, 0u);
    atomicExch(&marks[sample].end, 0u);
  } else {
    atomicAdd(&marks[sample].rows, 1u);
    if (may_update(in, row)) atomicMax(&marks[sample].end, unsigned(row + 1));
  }
}

FK_DEVICE bool is_last(const Group& group, const Inputs& in, int64_t row, int64_t sample) {
  float later = 0;
#pragma unroll 4
  for (int other = int(row) + 1 + group.lane; other < int(in.batch); other += group.lanes) {
    if (in.ensemble.index[other] == sample && may_update(in, other)) later = 1;
  }
  return group.max(later) == 0 && sample >= 0 && may_update(in, row);
}

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads, resident_blocks(kSlots))
    update_rows(const Inputs in, const Mark* marks, bool are_single_done, const Operand anchor,
                const Averages averages, const RowPlan plan) {
  const Classes<kSlots> classes(plan);
  const Ensemble& state = in.ensemble;
  Tile<kSlots>::for_each(plan, in, kBuffers, [&](const Tile<kSlots>& tile) {
    const int64_t sample = tile.is_present() ? sample_of(in, tile.row) : -1;
    bool updates;
    if (marks) {
      const Mark mark = sample < 0 ? Mark{} : marks[sample];
      updates = mark.end == tile.row + 1 && (mark.rows > 1 || !are_single_done);
    } else {
      updates = is_last(classes.group, in, tile.row, sample);
    }
    if (Group(kWarp).sum(int(updates)) == 0) return;
    const Located logits = tile.load(anchor, 0);
    const Located old = averages.of(sample);
    const int64_t count = updates ? state.counts[sample] : 0;
    tile.await();
    Row<kSlots> values = classes.read(logits, updates, true);
    if (!state.of_logits) softmax(classes, values, updates);
    const Row<kSlots> stored = classes.read(old, updates);
    update_sample(classes, state, averages, sample, count, updates, stored, values);
  });
}

}  // namespace

void mark_samples(Place place, const Inputs& in, Mark* marks) {
  if (in.batch >= UINT32_MAX) throw std::invalid_argument("the batch is too large for an ensemble");
  const Grid grid{divide_up(in.batch, kThreads), kThreads};
  launch(place, grid, mark_rows, in, marks, true);
  launch(place, grid, mark_rows, in, marks, false);
}

void update_samples(Place place, const Inputs& in, const Mark* marks, bool are_single_done) {
  // A whole warp shares a row's search.
  const RowPlan plan = CoarseSlots::plan(in, marks ? 1 : kWarp);
  CoarseSlots::with(plan, [&](auto slots) {
    launch(place, plan.grid(kBuffers), update_rows<decltype(slots)::value>, in, marks,
           are_single_done, Operand(in.anchor, plan, 1), Averages(in, plan), plan);
  });
}

}  // namespace fk::cuda
