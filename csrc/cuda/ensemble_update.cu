// Moves an ensemble's averages toward a batch. Of a sample's rows, only the last one does.
//
// In a small batch a row looks through the rows after it. In a large one that would take time
// quadratic in the batch, so two launches first note each sample's last row in the workspace.
#include "cuda/softmax.cuh"

namespace fk::cuda {
namespace {

constexpr int64_t kLongestScan = 128;

// The sample that a row may update, or −1 if its index or its label is out of range.
FK_DEVICE int64_t sample_of(const Temporal& in, const Memory& memory, int64_t row) {
  const int64_t sample = memory.samples[row];
  const bool has_bad_label = in.labels && in.labels[row] >= in.classes;
  return sample < 0 || sample >= memory.size || has_bad_label ? -1 : sample;
}

FK_DEVICE unsigned long long* last_rows(const Memory& memory) {
  return static_cast<unsigned long long*>(memory.workspace);
}

// The largest row wins whatever the order of the threads, so the result is always the same.
__global__ void __launch_bounds__(kThreads) note_rows(Temporal in, Memory memory, bool clear) {
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t sample = row < in.batch ? sample_of(in, memory, row) : -1;
  if (sample < 0) return;
  if (clear) {
    atomicExch(last_rows(memory) + sample, 0ull);
  } else {
    atomicMax(last_rows(memory) + sample, static_cast<unsigned long long>(row));
  }
}

FK_DEVICE bool is_last(const Group& group, const Temporal& in, const Memory& memory, int64_t row,
                       int64_t sample) {
  if (memory.workspace) return sample >= 0 && int64_t(last_rows(memory)[sample]) == row;
  float later = 0;
#pragma unroll 4
  for (int64_t other = row + 1 + group.lane; other < in.batch; other += group.width) {
    if (memory.samples[other] == sample && sample_of(in, memory, other) >= 0) later = 1;
  }
  return group.max(later) == 0 && sample >= 0;
}

// z̃ += (1 − α) / (1 − α^t) · (z − z̃), where that is finite.
template <int kSlots>
__global__ void __launch_bounds__(kThreads, resident_blocks(2 * kSlots))
    update_rows(Temporal in, Memory memory, float log_momentum, int width) {
  __shared__ Exchange exchange;
  const Classes<kSlots> classes(Group(width, &exchange), in.classes);
  const View averages = plain_view(memory.averages, memory.size, in.classes);
  classes.group.for_items(in.batch, [&](int64_t row, bool is_present) {
    const int64_t sample = is_present ? sample_of(in, memory, row) : -1;
    const bool updates = is_last(classes.group, in, memory, row, sample);
    Row<kSlots> values =
        classes.read(in.logits, offset_of(in.logits, row), updates, !memory.of_logits);
    Row<kSlots> stored = classes.read(averages, offset_of(averages, sample), updates);
    const int64_t count = updates ? memory.counts[sample] : 0;
    if (!memory.of_logits) softmax(classes, values, updates);
    const float rate =
        count == 0 ? 1.0f : float(1 - memory.momentum) / -expm1f(float(count + 1) * log_momentum);
    const float poison = classes.sum([&](int slot) {
      stored[slot] += rate * (values[slot] - stored[slot]);
      return stored[slot] * 0.0f;
    });
    const bool is_accepted = updates && poison == 0;
    classes.write(stored, averages, offset_of(averages, sample), is_accepted);
    // The sum above depends on every thread's read of the count, so none sees the new one.
    if (is_accepted && classes.group.lane == 0) memory.counts[sample] = count + 1;
  });
}

}  // namespace

int64_t Backend::update_workspace(int64_t batch, int64_t classes, int64_t samples) {
  return batch <= kLongestScan * std::min(RowPlan(classes).width, kWarp) ? 0 : samples;
}

void Backend::ensemble_update(Place place, const Temporal& in, const Memory& memory) {
  if (memory.workspace) {
    launch(place, divide_up(in.batch, kThreads), note_rows, in, memory, true);
    launch(place, divide_up(in.batch, kThreads), note_rows, in, memory, false);
  }
  const RowPlan plan(in.classes);
  plan.with_slots([&](auto slots) {
    launch(place, plan.blocks(in.batch), update_rows<decltype(slots)::value>, in, memory,
           float(log(memory.momentum)), plan.width);
  });
}

}  // namespace fk::cuda
