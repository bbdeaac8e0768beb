// Moves a tile of rows between tensors and registers, through buffers in shared memory.
#pragma once

#include "cuda/copy.cuh"
#include "cuda/operand.cuh"
#include "cuda/row.cuh"

namespace fk::cuda {

template <int kSlots>
class Tile {
 public:
  // The tile of this thread's group, when a block's groups take one head's rows from `first` up to
  // `end`. The block's buffers start at byte `buffers` of shared memory.
  FK_DEVICE Tile(const RowPlan& plan, int buffers, int buffer_count, int64_t first, int64_t end,
                 unsigned only_head)
      : classes(plan), head(only_head), plan_(plan) {
    const int in_block = int(threadIdx.x) >> plan.log_lanes;
    index_ = in_block & (plan.tile_rows - 1);
    buffers_ = buffers + (in_block - index_) * plan.pitch * buffer_count;
    const int left = int(smaller<int64_t>(end - first, kMostWarps * kWarp)) - (in_block - index_);
    rows_ = left < 0 ? 0 : smaller(left, plan.tile_rows);
    row = first + in_block;
  }

  // The same when they take the inputs' items: the heads of each row, or the rows of each image.
  FK_DEVICE Tile(const RowPlan& plan, const Inputs& in, int buffer_count, int64_t first)
      : Tile(plan, 0, buffer_count, first, in.batch * in.heads, 0) {
    if (in.heads == 1) return;
    const int64_t inner = in.planes ? in.batch : in.heads;
    const int64_t outer = row / inner, rest = row - outer * inner;
    row = in.planes ? rest : outer, head = unsigned(in.planes ? outer : rest);
  }

  // Calls step(tile) for this thread's share of a grid's tiles.
  template <class Step>
  static FK_DEVICE void for_each(const RowPlan& plan, const Inputs& in, int buffers, Step step) {
    const int64_t items = in.batch * in.heads;
    const unsigned groups = kRowThreads >> plan.log_lanes;
    for (int64_t first = blockIdx.x * groups; first < items; first += gridDim.x * groups) {
      Tile tile(plan, in, buffers, first);
      tile.is_first = first == blockIdx.x * groups;
      if (tile.rows_ > 0) step(tile);
      tile.classes.group.sync();
    }
  }

  FK_DEVICE int64_t entry(const Inputs& in) const { return in.entry(row, head); }
  FK_DEVICE bool counts(const Inputs& in) const { return is_present() && in.counts(entry(in)); }

  FK_DEVICE bool is_present() const { return index_ < rows_; }

  // Starts to fetch the tile's rows. They can be read after `await`.
  FK_DEVICE Staged load(const Operand& from, int buffer) const {
    if (from.is_dense) {
      const Placed placed = place(from, buffer, offset_in(from), is_present());
      placed.run.template copy<ToShared, kMostVectors>();
      return placed.own;
    }
    const Staged own{start_of(buffer) + index_ * from.spacing, from.type};
    const auto copy = [&](auto unit) {
      char* const shared = shared_memory() + own.start + classes.first * sizeof unit;
      each_strided(from, [&](int slot, char* global) {
        ToShared::move<decltype(unit)>(global, shared + slot * sizeof unit);
      });
    };
    from.type == Type::float32 ? copy(uint32_t()) : copy(uint16_t());
    return own;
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

  // Writes the tile's rows of a contiguous tensor. What the buffer held must have been read.
  FK_DEVICE void store(const Row<kSlots>& values, const Operand& to, int buffer) const {
    if (to.is_dense) return write(values, place(to, buffer, offset_in(to), is_present()));
    with_type(to.type, [&](auto element) {
      using Bits = typename decltype(element)::Bits;
      each_strided(to, [&](int slot, char* global) {
        *reinterpret_cast<Bits*>(global) = element.narrow(values[slot]);
      });
    });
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
  int64_t row;
  unsigned head;
  bool is_first = true;  // of this thread's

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

  FK_DEVICE int start_of(int buffer) const {
    return buffers_ + buffer * plan_.tile_rows * plan_.pitch;
  }

  // Calls move(slot, address) for this thread's own classes.
  template <class Move>
  FK_DEVICE void each_strided(const Operand& view, Move move) const {
    char* global = view.data + offset_in(view) + classes.first * view.class_stride;
    const int count = classes.held(is_present());
    classes.each([&](int slot) {
      if (slot < count) move(slot, global);
      global += view.class_stride;
    });
  }

  FK_DEVICE Placed place(const Operand& view, int buffer, int64_t offset, bool wanted) const {
    const int in_buffer = index_ * view.spacing, in_run = view.is_one_run ? in_buffer : 0;
    char* global = view.data + offset - unsigned(in_run);
    const int own = start_of(buffer) + misalignment(global) + in_buffer;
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
