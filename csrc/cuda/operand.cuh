// A view as a tile moves it, with all that the host can work out beforehand.
//
// Rows that follow each other in memory go as one run, so that rows of 10 or 70 classes need no
// alignment and every sector is used whole. Other dense rows go as a run each, and rows with a
// stride between their classes go element by element. Planes are such rows, and there a
// warp's rows are neighbours in memory.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/plan.cuh"

namespace fk::cuda {

struct Operand {
  char* data = nullptr;
  int64_t row_stride = 0, head_stride = 0, class_stride = 0;  // in bytes
  Type type = Type::float32;
  int row_bytes = 0;
  int threads = 0;  // that share a run
  int spacing = 0;  // bytes from row to row in shared memory
  bool is_dense = false, is_one_run = false;

  Operand() = default;

  // A tile's rows go through `heads` heads in turn, or with none in no order.
  Operand(const View& view, const RowPlan& plan, int64_t heads)
      : data(static_cast<char*>(view.data)), type(view.type), is_dense(view.class_stride == 1) {
    const int size = bytes_of(type), k = plan.classes;
    row_stride = view.row_stride * size, head_stride = view.head_stride * size;
    class_stride = view.class_stride * size, row_bytes = k * size;
    const bool are_adjacent =
        heads && is_dense && view.row_stride == heads * k && (heads == 1 || view.head_stride == k);
    // Rows of whole sectors lose nothing apart, and packed they would share their banks.
    is_one_run = are_adjacent && plan.tile_rows > 1 && row_bytes % 32 != 0;
    threads = is_one_run ? kWarp : plan.lanes;
    spacing = is_one_run ? row_bytes : plan.pitch;
    // Each thread copies its own classes, and an odd number apart they share no bank.
    if (!is_dense) spacing = std::min(4 * plan.lanes * plan.slots, plan.pitch);
  }
};

// For a pass whose tiles take all heads.
inline int64_t heads_in_turn(const Inputs& in) { return in.planes ? 0 : in.heads; }

}  // namespace fk::cuda
