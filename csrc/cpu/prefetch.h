// Fetches the next tile's memory while this one is worked on.
//
// A tile is read in a burst and then computed on for long, and the processor's own prefetcher rests
// in between. So the loops over a tile each ask for a little of what comes next at every step.
#pragma once

#include "cpu/convert.h"
#include "cpu/layout.h"

namespace fk::cpu::FK_LEVEL {

// Evenly spaced addresses. They are integers, since they may lie outside the tensor: a prefetch
// never faults.
class Ahead {
 public:
  Ahead() = default;

  // From `offset` elements into a view, `step` bytes at a time.
  Ahead(const View& view, int64_t offset, int64_t step) {
    if (!view.data) return;
    start_ = reinterpret_cast<uintptr_t>(view.data) + offset * bytes_of(view.type);
    step_ = step;
  }

  // For a pass over every head: a slice of the next tile's rows, which lie together in memory.
  static Ahead slice(const View& view, int64_t row, int64_t head, Layout layout) {
    const int64_t rows = layout.rows();
    return {view, (row + rows) * view.row_stride + head * layout.classes * rows,
            kLanes * bytes_of(view.type)};
  }

  // The same `steps` spread over `loops` loops of that length, of which this is one.
  Ahead share(int64_t loop, int64_t loops, int64_t steps) const {
    Ahead own;
    own.step_ = (step_ + loops - 1) / loops;
    own.start_ = start_ + loop * steps * own.step_;
    return own;
  }

  FK_INLINE void fetch(int64_t c) const {
    __builtin_prefetch(reinterpret_cast<void*>(start_ + c * step_), 0, 2);
  }

 private:
  // With nothing to fetch, a mapped address: an unmapped one costs a page walk.
  static constexpr char kNothing = 0;
  uintptr_t start_ = reinterpret_cast<uintptr_t>(&kNothing), step_ = 0;
};

// Several streams in one loop keep more lines on their way than each would in a loop of its own.
template <class... Streams>
FK_INLINE auto together(Streams... streams) {
  const auto all = [=](int64_t c) { (streams.fetch(c), ...); };
  struct Together {
    decltype(all) fetch;
  };
  return Together{all};
}

}  // namespace fk::cpu::FK_LEVEL
