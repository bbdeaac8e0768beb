// Moves a tile of rows between tensors and registers, through buffers in shared memory.
#pragma once

#include "cuda/copy.cuh"
#include "cuda/operand.cuh"
#include "cuda/row.cuh"

namespace fk::cuda {

template <int kSlots>
class Tile {
 public:
  // The tile of this thread's group, when a block's groups take the items from `first` on. Items
  // are the heads of each row in turn, or with `heads` of 1 the rows of `only_head`. The block's
  // buffers start at byte `buffers` of shared memory.
  FK_DEVICE Tile(const RowPlan& plan, int buffers, int buffer_count, int64_t first, int64_t items,
                 int64_t heads, unsigned only_head = 0)
      : classes(plan), plan_(plan) {
    const int in_block = int(threadIdx.x) >> plan.log_lanes;
    index_ = in_block & (plan.tile_rows - 1);
    buffers_ = buffers + (in_block - index_) * plan.pitch * buffer_count;
    const int left = int(smaller<int64_t>(items - first, kMostWarps * kWarp)) - (in_block - index_);
    rows_ = left < 0 ? 0 : smaller(left, plan.tile_rows);
    const int64_t item = first + in_block;
    row = heads == 1 ? item : item / heads;
    head = only_head + uint64_t(item - row * heads);
  }

  // Calls step(tile) for this thread's share of a grid's tiles.
  template <class Step>
  static FK_DEVICE void for_each(const RowPlan& plan, const Inputs& in, int buffers, Step step) {
    const int64_t items = in.batch * in.heads;
    const unsigned groups = kRowThreads >> plan.log_lanes;
    for (int64_t first = blockIdx.x * groups; first < items; first += gridDim.x * groups) {
      const Tile tile(plan, 0, buffers, first, items, in.heads);
      if (tile.rows_ > 0) step(tile);
      tile.classes.group.sync();
    }
  }

  FK_DEVICE bool is_present() const { return index_ < rows_; }

  // Starts to fetch the tile's rows. They can be read after `await`.
  FK_DEVICE Staged load(const Operand& from, int buffer) const {
    const Placed placed = place(from, buffer, offset_in(from), is_present());
    if (from.is_dense) {
      placed.run.template copy<ToShared, kMostVectors>();
    } else if (is_present()) {
      const int size = bytes_of(from.type);
#pragma unroll 1
      for (int c = classes.group.lane; c < plan_.classes; c += plan_.lanes) {
        Run::move<ToShared>(size, placed.run.global + c * from.class_stride,
                            placed.run.shared + c * size);
      }
    }
    return placed.own;
  }

  // The same for any row of a contiguous matrix.
  FK_DEVICE Staged gather(const Operand& from, int64_t which, bool wanted, int buffer) const {
    const Placed placed = place(from, buffer, which * from.row_stride, wanted);
    placed.run.template copy<ToShared, kMostVectors>();
    return placed.own;
  }

  FK_DEVICE void await() const {
    await_copies();
    classes.group.sync();
  }

  // Writes the tile's rows of a contiguous view. What the buffer held must have been read.
  FK_DEVICE void store(const Row<kSlots>& values, const Operand& to, int buffer) const {
    write(values, place(to, buffer, offset_in(to), is_present()));
  }

  FK_DEVICE void scatter(const Row<kSlots>& values, const Operand& to, int64_t which, bool wanted,
                         int buffer) const {
    write(values, place(to, buffer, which * to.row_stride, wanted));
  }

  // This group's share of the first two buffers, once they have been read: over 8 bytes a class.
  FK_DEVICE char* spare() const {
    return shared_memory() + buffers_ + index_ * (2 * plan_.pitch - kVector);
  }

  const Classes<kSlots> classes;
  int64_t row, head;

 private:
  // A thread copies as many bytes as it holds, at most.
  static constexpr int kMostVectors = divide_up(kSlots, 4);

  struct Placed {
    Run run;
    Staged own;
  };

  FK_DEVICE int64_t offset_in(const Operand& view) const {
    return row * view.row_stride + head * view.head_stride;
  }

  FK_DEVICE Placed place(const Operand& view, int buffer, int64_t offset, bool wanted) const {
    const int in_buffer = index_ * view.spacing, in_run = view.is_one_run ? in_buffer : 0;
    char* global = view.data + offset - unsigned(in_run);
    const int own =
        buffers_ + buffer * plan_.tile_rows * plan_.pitch + misalignment(global) + in_buffer;
    const int bytes = view.row_bytes * (view.is_one_run ? rows_ : wanted);
    return {{global, shared_memory() + (own - in_run), bytes, int(threadIdx.x) & (view.threads - 1),
             view.threads},
            {own, view.type}};
  }

  FK_DEVICE void write(const Row<kSlots>& values, const Placed& placed) const {
    classes.group.sync();
    classes.write(values, placed.own);
    classes.group.sync();
    placed.run.template copy<ToGlobal, kMostVectors>();
  }

  const RowPlan& plan_;
  int buffers_, index_, rows_;
};

}  // namespace fk::cuda
