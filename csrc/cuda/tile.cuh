// Moves a tile of rows between tensors and registers, through buffers in shared memory.
//
// Rows that follow each other in memory go as one run, so that rows of 10 or 70 classes need no
// alignment and every sector is used whole. Other dense rows go as a run each, and rows with a
// stride between their classes go element by element.
#pragma once

#include "cuda/copy.cuh"
#include "cuda/row.cuh"

namespace fk::cuda {

class Tile {
 public:
  // The tile of this thread's group, when a block's groups take the items from `first` on. Items
  // are the heads of each row in turn, or with `heads` of 1 the rows of `only_head`.
  FK_DEVICE Tile(const RowPlan& plan, char* buffers, int buffer_count, int64_t first, int64_t items,
                 int64_t heads, int64_t only_head = 0)
      : plan_(plan), group_(plan.lanes), heads_(heads) {
    const int in_block = int(threadIdx.x) >> plan.log_lanes;
    index_ = in_block & (plan.tile_rows - 1);
    buffers_ = buffers + (in_block - index_) * plan.pitch * buffer_count;
    item = first + in_block;
    const int64_t left = items - (item - index_);
    rows_ = left < 0 ? 0 : int(smaller<int64_t>(left, plan.tile_rows));
    is_present = index_ < rows_;
    row = heads == 1 ? item : item / heads;
    head = only_head + (item - row * heads);
  }

  // Calls step(tile) for this thread's share of a grid's tiles.
  template <class Step>
  static FK_DEVICE void for_each(const RowPlan& plan, const Inputs& in, int buffers, Step step) {
    const int64_t items = in.batch * in.heads;
    const unsigned groups = kRowThreads >> plan.log_lanes;
    for (int64_t first = blockIdx.x * groups; first < items; first += gridDim.x * groups) {
      const Tile tile(plan, shared_memory(), buffers, first, items, in.heads);
      if (tile.rows_ > 0) step(tile);
      tile.group_.sync();
    }
  }

  // Starts to fetch the tile's rows of a view. They can be read after `await`.
  FK_DEVICE Staged load(const View& view, int buffer) const {
    const Placed placed = place(view, buffer, offset_in(view), is_present, is_one_run(view));
    if (view.class_stride == 1) {
      placed.run.copy<ToShared>();
    } else if (is_present) {
      const int size = bytes_of(view.type);
#pragma unroll 1
      for (int c = group_.lane; c < plan_.classes; c += plan_.lanes) {
        Run::move<ToShared>(size, placed.run.global + c * view.class_stride * size,
                            placed.own.data + c * size);
      }
    }
    return placed.own;
  }

  // The same for any row of a contiguous float32 matrix.
  FK_DEVICE Staged gather(float* matrix, int64_t which, bool wanted, int buffer) const {
    const Placed placed = place({matrix}, buffer, which * plan_.classes, wanted, false);
    placed.run.copy<ToShared>();
    return placed.own;
  }

  FK_DEVICE void await() const {
    await_copies();
    group_.sync();
  }

  // Writes the tile's rows of a contiguous view. What the buffer held must have been read.
  template <int kSlots>
  FK_DEVICE void store(const Classes<kSlots>& classes, const Row<kSlots>& values, const View& view,
                       int buffer) const {
    write(classes, values, place(view, buffer, offset_in(view), is_present, is_one_run(view)));
  }

  template <int kSlots>
  FK_DEVICE void scatter(const Classes<kSlots>& classes, const Row<kSlots>& values, float* matrix,
                         int64_t which, bool wanted, int buffer) const {
    write(classes, values, place({matrix}, buffer, which * plan_.classes, wanted, false));
  }

  // This group's share of the first two buffers, once they have been read: 8 bytes a class, or
  // more.
  template <class T>
  FK_DEVICE T* spare() const {
    return reinterpret_cast<T*>(buffers_ + index_ * (2 * plan_.pitch - kVector));
  }

  int64_t item, row, head;
  bool is_present;

 private:
  struct Placed {
    Run run;
    Staged own;
  };

  FK_DEVICE int64_t offset_in(const View& view) const {
    return row * view.row_stride + head * view.head_stride;
  }

  // Rows of whole sectors lose nothing apart, and packed they would share their banks.
  FK_DEVICE bool is_one_run(const View& view) const {
    const int k = plan_.classes;
    return plan_.tile_rows > 1 && k * bytes_of(view.type) % 32 != 0 && view.class_stride == 1 &&
           view.row_stride == heads_ * k && (heads_ == 1 || view.head_stride == k);
  }

  FK_DEVICE Placed place(const View& view, int buffer, int64_t offset, bool wanted,
                         bool is_one_run) const {
    const int size = bytes_of(view.type), row_bytes = plan_.classes * size;
    const int before = is_one_run ? index_ * row_bytes : 0;
    char* global = static_cast<char*>(view.data) + (offset * size - before);
    char* shared = buffers_ + (buffer * plan_.tile_rows + (is_one_run ? 0 : index_)) * plan_.pitch +
                   misalignment(global);
    const int threads = is_one_run ? kWarp : plan_.lanes;
    const int bytes = row_bytes * (is_one_run ? rows_ : wanted);
    return {{global, shared, bytes, int(threadIdx.x) & (threads - 1), threads},
            {shared + before, view.type}};
  }

  template <int kSlots>
  FK_DEVICE void write(const Classes<kSlots>& classes, const Row<kSlots>& values,
                       const Placed& placed) const {
    group_.sync();
    classes.write(values, placed.own);
    group_.sync();
    placed.run.copy<ToGlobal>();
  }

  const RowPlan& plan_;
  const Group group_;
  const int64_t heads_;
  char* buffers_;
  int index_, rows_;
};

}  // namespace fk::cuda
