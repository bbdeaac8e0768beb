// Takes a kernel through its tiles, and moves one view's tiles in that order.
//
// Planes need no transpose, but a tile of them is a sliver of every plane. So many streams defeat
// the prefetcher, and at sizes such as 128 × 128 they all share one cache set. Planes therefore
// move a band of positions at a time.
#pragma once

#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

// A tile: the rows from `row` on of one head, as far as they come before `end`.
struct Spot {
  int64_t row, head, end;
};

// Calls step(spot) over a span of the inputs' entries.
template <class Step>
FK_INLINE void for_tiles(const Inputs& in, Layout layout, Span span, Step step) {
  Spot at{span.begin, 0, span.end};
  if (in.planes && span.begin < span.end) {
    at.head = span.begin / in.batch, at.row -= at.head * in.batch;
    at.end = smaller(span.end - at.head * in.batch, in.batch);
  }
  // One loop for both orders, so that `step` is inlined once.
  while (at.row < at.end) {
    step(at);
    if (in.planes) {
      if ((at.row += kLanes) < at.end) continue;
      ++at.head;
      at.row = 0, at.end = smaller(span.end - at.head * in.batch, in.batch);
    } else if (++at.head == in.heads) {
      at.head = 0, at.row += layout.rows();
    }
  }
}

// Which of a tile's rows exist, and which of those the mask counts.
struct Lanes {
  LaneSet present, counted;
  int64_t entry;  // of the first

  FK_INLINE Lanes(const Inputs& in, Layout layout, Spot at)
      : present(layout.present(at.row, at.end)),
        counted(present),
        entry(in.entry(at.row, at.head)) {
    if (in.mask) counted = layout.where(entry, present, [&](int64_t n) { return in.mask[n]; });
  }
};

// For reading or for writing, and never both.
class Stream {
 public:
  static int64_t scratch_bytes(const Inputs& in) {
    constexpr int64_t kMostStreams = 8;
    return in.planes ? kMostStreams * in.classes * pitch_of(in) * sizeof(float) : 0;
  }

  Stream(Tiles& tiles, const Inputs& in, const View& of)
      : view(of),
        tiles_(tiles),
        planes_(in.planes),
        log_length_(log_length_of(in)),
        pitch_(pitch_of(in)) {
    if (planes_ && view.data && view.row_stride == 1)
      band_ = tiles.take_floats(in.classes * pitch_);
  }

  // Rows outside `lanes` arrive as zeros.
  FK_INLINE void read(Spot at, LaneSet lanes, Vec* tile) {
    if (!band_) return tiles_.read(view, at.row, at.head, lanes, tile);
    if (at.head != head_ || at.row >= first_ + length_) fetch(at);
    const float* from = band_ + (at.row - first_);
    const int64_t pitch = pitch_;
    const Ints is_wanted = select(lanes, splat(1.0f)) > 0.0f;
#pragma GCC unroll 4
    for (int64_t c = 0, end = tiles_.layout.classes; c < end; ++c) {
      tile[c] = is_wanted ? load(from + c * pitch) : Vec{};
    }
  }

  // Every tile of a span must be written. Rows that are present and not `counted` get zeros.
  FK_INLINE void write(Vec* tile, Spot at, LaneSet present, LaneSet counted) {
    const int64_t vectors = tiles_.layout.vectors;
    for (int64_t c = 0; counted != present && c < vectors; ++c) tile[c] = select(counted, tile[c]);
    if (!band_) return tiles_.write(tile, view, at.row, at.head, present);
    if (head_ < 0) head_ = at.head, first_ = at.row;
    float* const to = band_ + (at.row - first_);
    const int64_t pitch = pitch_;
#pragma GCC unroll 4
    for (int64_t c = 0; c < vectors; ++c) store(to + c * pitch, tile[c]);
    if (at.row + kLanes >= smaller(first_ + length_, at.end)) flush(at);
  }

  // What to fetch while the tile at `at` is worked on: its share of the next band, in the order of
  // memory, which takes two thirds of the time of a line from every plane.
  FK_INLINE Ahead ahead(Spot at) const {
    if (!planes_) return Ahead::slice(view, at.row, at.head, tiles_.layout);
    const int64_t start = at.head * view.head_stride, step = kLanes * bytes_of(view.type);
    if (!band_) return {view, start + (at.row + kLanes) * view.row_stride, step};
    const int64_t first = head_ < 0 ? at.row : first_,
                  done = (at.row - first) * tiles_.layout.classes;
    const int64_t plane = done >> log_length_, within = done & (length_ - 1);
    return {view, start + plane * view.class_stride + first + length_ + within, step};
  }

  const View view;

 private:
  // Long runs suit memory, and several bands should fit the second cache.
  static int log_length_of(const Inputs& in) {
    return in.classes <= 24 ? 9 : in.classes <= 64 ? 8 : 7;
  }
  static int64_t pitch_of(const Inputs& in) { return (1 << log_length_of(in)) + 16; }

  __attribute__((noinline)) void fetch(Spot at) {
    head_ = at.head, first_ = at.row;
    const View along{nullptr, view.type, 0, 0, 1};
    const int64_t count = smaller(length_, at.end - first_);
    for (int64_t c = 0; c < tiles_.layout.classes; ++c) {
      read_row(along, address(view, first_, head_, c), count, band_ + c * pitch_);
    }
  }

  __attribute__((noinline)) void flush(Spot at) {
    const int64_t count = smaller(length_, at.end - first_);
    for (int64_t c = 0; c < tiles_.layout.classes; ++c) {
      write_row(band_ + c * pitch_, count, view.type, address(view, first_, head_, c));
    }
    head_ = -1;
  }

  Tiles& tiles_;
  const bool planes_;
  const int log_length_;
  const int64_t pitch_, length_ = int64_t{1} << log_length_;
  float* band_ = nullptr;
  int64_t head_ = -1, first_ = 0;
};

}  // namespace fk::cpu::FK_LEVEL
