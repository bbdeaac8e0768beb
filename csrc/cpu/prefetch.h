// Fetches the next tile's memory while this one is worked on.
//
// A tile is read as many short runs at once, which the processor's own prefetcher cannot follow.
// It has as many bytes as one vector a class, so the loops over classes ask for that much a step.
#pragma once

#include "cpu/convert.h"

namespace fk::cpu::FK_LEVEL {

class Ahead {
 public:
  Ahead() = default;

  // For a pass over every head: a slice of the next rows, which lie together in memory.
  static Ahead slice(const View& view, int64_t row, int64_t head, int64_t classes) {
    const int64_t step = kLanes * bytes_of(view.type);
    return {view, (row + kLanes) * view.row_stride + head * classes * kLanes, step, kLanes * step};
  }

  // For a pass over one head: its run in each of the next rows.
  static Ahead runs(const View& view, int64_t row, int64_t head) {
    const int64_t size = bytes_of(view.type);
    return {view, (row + kLanes) * view.row_stride + head * view.head_stride + kLanes,
            view.row_stride * size, kLanes * size};
  }

  FK_INLINE void fetch(int64_t c) const {
    const uintptr_t step = c;
    __builtin_prefetch(
        reinterpret_cast<void*>(start_ + step % kLanes * near_ + step / kLanes * far_), 0, 2);
  }

 private:
  // As integers, since the address may lie outside the tensor: a prefetch never faults.
  Ahead(const View& view, int64_t offset, int64_t near, int64_t far)
      : start_(reinterpret_cast<uintptr_t>(view.data) + offset * bytes_of(view.type)),
        near_(near),
        far_(far) {
    if (!view.data) *this = {};
  }

  // With nothing to fetch, a mapped address: an unmapped one costs a page walk.
  static constexpr char kNothing = 0;
  uintptr_t start_ = reinterpret_cast<uintptr_t>(&kNothing), near_ = 0, far_ = 0;
};

}  // namespace fk::cpu::FK_LEVEL
