// Each row's most probable class, and its probability. A row with no softmax gets 0 and NaN.
#include "cuda/softmax.cuh"
#include "cuda/streamed_row.cuh"
#include "cuda/tile.cuh"

namespace fk::cuda {
namespace {

FK_DEVICE void write_top(const TopClasses& out, int64_t item, int label, float sum) {
  out.labels[item] = sum > 0 ? label : 0;
  out.confidence[item] = sum > 0 ? 1 / sum : NAN;
}

template <int kSlots>
__global__ void __launch_bounds__(kRowThreads)
    top_class_rows(const Inputs in, const Operand logits, const TopClasses out,
                   const RowPlan plan) {
  Tile<kSlots>::for_each(plan, in, 1, [&](const Tile<kSlots>& tile) {
    const Classes<kSlots>& classes = tile.classes;
    const Located located = tile.load(logits, 0);
    tile.await();
    const Row<kSlots> x = classes.read(located, tile.is_present(), true);
    const float largest = largest_logit(classes, x);
    const float sum = classes.sum([&](int slot) { return Math::exp(x[slot] - largest); });
    const int label = first_class_of(largest, classes, x);
    if (tile.is_present() && classes.group.lane == 0) {
      write_top(out, in.item(tile.row, tile.head), label, sum);
    }
  });
}

__global__ void __launch_bounds__(kStreamThreads)
    streamed_top_classes(const Inputs in, const TopClasses out) {
  StreamedRow::for_each(in, [&](const StreamedRow& row) {
    const Softmax p = row.softmax(in.anchor);
    const int label = row.find(in.anchor, p.largest);
    if (row.group.lane == 0) write_top(out, in.item(row.row, row.head), label, p.sum);
  });
}

}  // namespace

void Backend::top_classes(Place place, const Inputs& in, const TopClasses& out) {
  if (is_streamed(in)) {
    return launch(place, streamed_grid(in, false), streamed_top_classes, in, out);
  }
  const RowPlan plan = CoarseSlots::plan(in);
  const Operand logits(in.anchor, plan, heads_in_turn(in));
  CoarseSlots::with(plan, [&](auto slots) {
    launch(place, plan.grid(1), top_class_rows<decltype(slots)::value>, in, logits, out, plan);
  });
}

}  // namespace fk::cuda
