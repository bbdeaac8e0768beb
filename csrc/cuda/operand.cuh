// A view as the kernels move it, with all that the host can work out beforehand.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/plan.cuh"

namespace fk::cuda {

// A row of a view: in a buffer of shared memory, or else where it lies in its tensor.
struct Located {
  bool is_buffered;
  int offset;  // in shared memory
  char* in_place;
  int64_t class_stride;
  Type type;
  bool is_paired;

  FK_DEVICE char* start() const { return is_buffered ? shared_memory() + offset : in_place; }

  FK_DEVICE float at(int position) const {
    float value;
    with_type(type, [&](auto element) {
      using Bits = typename decltype(element)::Bits;
      value = element.widen(*reinterpret_cast<const Bits*>(start() + position * class_stride));
    });
    return value;
  }
};

struct Operand {
  char* data = nullptr;
  int64_t row_stride = 0, head_stride = 0, class_stride = 0;  // in bytes
  Type type = Type::float32;
  int row_bytes = 0;
  // Whether every row is aligned pairs of classes, so that a thread moves two at a time.
  bool is_paired = false;
  // A tile whose rows are one run of aligned vectors passes through shared memory. Then rows of 10
  // or 70 classes also move 16 bytes at a time, and use every sector whole. For other tiles it is
  // 0.
  int tile_vectors = 0;

  Operand() = default;

  // A tile's rows go through `heads` heads in turn, or with none in no order.
  Operand(const View& view, const RowPlan& plan, int64_t heads)
      : data(static_cast<char*>(view.data)), type(view.type) {
    const int size = bytes_of(type), k = plan.classes;
    row_stride = view.row_stride * size, head_stride = view.head_stride * size;
    class_stride = view.class_stride * size, row_bytes = k * size;
    if (!data || view.class_stride != 1) return;
    const auto address = int64_t(reinterpret_cast<uintptr_t>(data));
    is_paired = (address | row_stride | head_stride | row_bytes) % (2 * size) == 0;
    const int tile_bytes = plan.tile_rows * row_bytes;
    const bool is_run =
        heads && view.row_stride == heads * k && (heads == 1 || view.head_stride == k);
    if (is_run && (address | tile_bytes) % kVectorBytes == 0)
      tile_vectors = tile_bytes / kVectorBytes;
  }

  FK_DEVICE Located in_buffer(int offset) const {
    return {true, offset, nullptr, class_stride, type, is_paired};
  }
  FK_DEVICE Located in_place(int64_t offset) const {
    return {false, 0, data + offset, class_stride, type, is_paired};
  }
};

// For a pass whose tiles take all heads.
inline int64_t heads_in_turn(const Inputs& in) { return in.planes ? 0 : in.heads; }

}  // namespace fk::cuda
