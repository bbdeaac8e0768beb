// Moves a tile of rows between tensors and registers: through a buffer in shared memory where the
// operand allows it, and else directly.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/row.cuh"

namespace fk::cuda {

template <int kSlots>
class Tile {
 public:
  // The tile of this thread's group, when a block's groups take one head's rows from `first` up to
  // `end`. It has no buffers.
  FK_DEVICE Tile(const RowPlan& plan, int64_t first, int64_t end, unsigned only_head)
      : classes(plan), row(first + (threadIdx.x >> plan.log_lanes)), head(only_head), plan_(plan) {
    is_present_ = row < end;
  }

  // The same when they take the inputs' items: the heads of each row, or the rows of each image.
  FK_DEVICE Tile(const RowPlan& plan, const Inputs& in, int buffers, int64_t first)
      : Tile(plan, first, plan.items, 0) {
    index_ = int(threadIdx.x >> plan.log_lanes) & (plan.tile_rows - 1);
    first_ = row - index_;
    is_whole_ = first + (kRowThreads >> plan.log_lanes) <= plan.items;
    buffers_ = int(threadIdx.x & -plan.tile_threads) * 4 * kSlots * buffers;
    has_buffers_ = true;
    if (in.heads == 1 || (is_whole_ && !plan.needs_heads)) return;
    const auto [outer, rest] = plan.inner.divide(row);
    row = in.planes ? rest : outer, head = unsigned(in.planes ? outer : rest);
  }

  // Calls step(tile) for this thread's share of a grid's tiles.
  template <class Step>
  static FK_DEVICE void for_each(const RowPlan& plan, const Inputs& in, int buffers, Step step) {
    const unsigned groups = kRowThreads >> plan.log_lanes;
    for (int64_t first = blockIdx.x * groups; first < plan.items; first += gridDim.x * groups) {
      Tile tile(plan, in, buffers, first);
      tile.is_first = first == blockIdx.x * groups;
      step(tile);
      tile.classes.group.sync();
    }
  }

  FK_DEVICE int64_t entry(const Inputs& in) const { return in.entry(row, head); }
  FK_DEVICE bool counts(const Inputs& in) const { return is_present() && in.counts(entry(in)); }

  FK_DEVICE bool is_present() const { return is_present_; }

  // Starts to fetch the tile's rows. They can be read after `await`.
  FK_DEVICE Located load(const Operand& from, int buffer) const {
    if (!is_buffered(from)) return in_place(from);
    each_vector(from, buffer, [](uint4* global, uint4* shared) {
      __pipeline_memcpy_async(shared, global, kVectorBytes);
    });
    return in_buffer(from, buffer);
  }

  FK_DEVICE void await() const {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    classes.group.sync();
  }

  // What the buffer held must have been read.
  FK_DEVICE void store(const Row<kSlots>& values, const Operand& to, int buffer) const {
    if (!is_buffered(to)) {
      if (is_present_) classes.write(values, in_place(to));
      return;
    }
    classes.group.sync();
    classes.write(values, in_buffer(to, buffer));
    classes.group.sync();
    each_vector(to, buffer, [](uint4* global, uint4* shared) { *global = *shared; });
  }

  const Classes<kSlots> classes;
  int64_t row;
  unsigned head;
  bool is_first = true;  // of this thread's

 private:
  // A thread moves at most as many bytes as it holds.
  static constexpr int kMostVectors = divide_up(kSlots, 4);

  FK_DEVICE int start_of(int buffer) const {
    return buffers_ + buffer * 4 * kSlots * plan_.tile_threads;
  }

  // A ragged last block goes directly, so no copy reaches past a tensor's end.
  FK_DEVICE bool is_buffered(const Operand& view) const { return is_whole_ && view.tile_vectors; }

  // Beside buffers this is the rarer way, and not worth the code for pairs.
  FK_DEVICE Located in_place(const Operand& view) const {
    Located located = view.in_place(row * view.row_stride + head * view.head_stride);
    located.is_paired &= !has_buffers_;
    return located;
  }

  FK_DEVICE Located in_buffer(const Operand& view, int buffer) const {
    return view.in_buffer(start_of(buffer) + index_ * view.row_bytes);
  }

  // Or the compiler works it out again for each vector, to save two registers.
  static FK_DEVICE uint64_t opaque(uint64_t offset) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+l"(offset));
#endif
    return offset;
  }

  // Calls move(global, shared) for this thread's share. Each warp has a stretch of its own.
  template <class Move>
  FK_DEVICE void each_vector(const Operand& view, int buffer, Move move) const {
    const int thread = threadIdx.x & (plan_.tile_threads - 1);
    const int own = thread % kWarp + (thread & -kWarp) * kMostVectors;
    const int left = view.tile_vectors - own;
    uint4* const global =
        reinterpret_cast<uint4*>(view.data + opaque(uint64_t(first_) * unsigned(view.row_bytes) +
                                                    unsigned(own * kVectorBytes)));
    uint4* const shared = reinterpret_cast<uint4*>(shared_memory() + start_of(buffer)) + own;
#pragma unroll
    for (int n = 0; n < kMostVectors * kWarp; n += kWarp) {
      // 16-bit types end halfway.
      if (n == divide_up(kMostVectors, 2) * kWarp && n >= view.tile_vectors) break;
      if (n < left) move(global + n, shared + n);
    }
  }

  const RowPlan& plan_;
  bool is_present_, has_buffers_ = false, is_whole_ = false;
  int index_ = 0, buffers_ = 0;
  int64_t first_ = 0;
};

}  // namespace fk::cuda
