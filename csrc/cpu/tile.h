// Moves rows between tensors and tiles.
#pragma once

#include "cpu/convert.h"
#include "cpu/layout.h"
#include "cpu/prefetch.h"

namespace fk::cpu::FK_LEVEL {

// The same shuffle in every group of four lanes; 0 to 3 pick from `a` and 4 to 7 from `b`.
#define FK_PICK(group, n) (4 * (group) + ((n) < 4 ? (n) : (n) - 4 + FK_LANES))
#define FK_GROUP(group) FK_PICK(group, i), FK_PICK(group, j), FK_PICK(group, k), FK_PICK(group, l)
#if FK_LANES == 4
#define FK_GROUPS FK_GROUP(0)
#elif FK_LANES == 8
#define FK_GROUPS FK_GROUP(0), FK_GROUP(1)
#else
#define FK_GROUPS FK_GROUP(0), FK_GROUP(1), FK_GROUP(2), FK_GROUP(3)
#endif

template <int i, int j, int k, int l>
FK_INLINE Vec shuffle(Vec a, Vec b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, FK_GROUPS);
#else
  return __builtin_shuffle(a, b, Ints{FK_GROUPS});
#endif
}

FK_INLINE void transpose_groups(const Vec* in, Vec* out) {
  const Vec low01 = shuffle<0, 4, 1, 5>(in[0], in[1]), high01 = shuffle<2, 6, 3, 7>(in[0], in[1]);
  const Vec low23 = shuffle<0, 4, 1, 5>(in[2], in[3]), high23 = shuffle<2, 6, 3, 7>(in[2], in[3]);
  out[0] = shuffle<0, 1, 4, 5>(low01, low23);
  out[1] = shuffle<2, 3, 6, 7>(low01, low23);
  out[2] = shuffle<0, 1, 4, 5>(high01, high23);
  out[3] = shuffle<2, 3, 6, 7>(high01, high23);
}

// Four classes from each of rows[n], rows[n + 4], ..., a group of lanes each.
template <class Rows>
FK_INLINE Vec load_groups(const Rows& rows, int n, int64_t c) {
#if defined(__AVX512F__)
  __m512 groups = _mm512_castps128_ps512(_mm_loadu_ps(rows[n] + c));
  groups = _mm512_insertf32x4(groups, _mm_loadu_ps(rows[n + 4] + c), 1);
  groups = _mm512_insertf32x4(groups, _mm_loadu_ps(rows[n + 8] + c), 2);
  return _mm512_insertf32x4(groups, _mm_loadu_ps(rows[n + 12] + c), 3);
#elif defined(__AVX2__) && FK_LANES == 8
  const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(rows[n] + c));
  return _mm256_insertf128_ps(low, _mm_loadu_ps(rows[n + 4] + c), 1);
#else
  Vec groups;
  for (int lane = 0; lane < kLanes; lane += 4) {
    __builtin_memcpy(reinterpret_cast<float*>(&groups) + lane, rows[n + lane] + c, 16);
  }
  return groups;
#endif
}

template <class Rows>
FK_INLINE void store_groups(Vec groups, const Rows& rows, int n, int64_t c) {
#if defined(__AVX512F__)
  _mm_storeu_ps(rows[n] + c, _mm512_castps512_ps128(groups));
  _mm_storeu_ps(rows[n + 4] + c, _mm512_extractf32x4_ps(groups, 1));
  _mm_storeu_ps(rows[n + 8] + c, _mm512_extractf32x4_ps(groups, 2));
  _mm_storeu_ps(rows[n + 12] + c, _mm512_extractf32x4_ps(groups, 3));
#elif defined(__AVX2__) && FK_LANES == 8
  _mm_storeu_ps(rows[n] + c, _mm256_castps256_ps128(groups));
  _mm_storeu_ps(rows[n + 4] + c, _mm256_extractf128_ps(groups, 1));
#else
  for (int lane = 0; lane < kLanes; lane += 4) {
    __builtin_memcpy(rows[n + lane] + c, reinterpret_cast<const float*>(&groups) + lane, 16);
  }
#endif
}

// A thread's scratch memory, handed out as tiles, and the moves between tiles and tensors.
class Tiles {
 public:
  static constexpr int kOwnTiles = 3;

  // One vector more than a multiple of 16, so that tiles do not share cache sets.
  static int64_t length(Layout layout) { return round_up(layout.vectors + kMostJointRows, 16) + 1; }

  Tiles(void* scratch, Layout of)
      : layout(of), length_(length(of)), free_(static_cast<Vec*>(scratch)) {
    zeros_ = reinterpret_cast<float*>(take());
    discard_ = reinterpret_cast<float*>(take());
    staging_ = reinterpret_cast<float*>(take());
    for (int64_t c = 0; c < layout.vectors + 4; c += kLanes) store(zeros_ + c, Vec{});
  }

  Vec* take(int64_t count = 1) {
    Vec* tile = free_;
    free_ += count * length_;
    return tile;
  }

  float* take_floats(int64_t count) {
    float* taken = floats(free_);
    free_ += round_up(count, kLanes) / kLanes;
    return taken;
  }

  // Rows outside `lanes` are never read, and arrive as zeros. `row_of` maps a lane to its row.
  template <class RowOf>
  FK_INLINE void gather(const View& view, RowOf row_of, int64_t head, LaneSet lanes, Vec* tile) {
    if (layout.one_row) {
      if (!lanes) return clear(tile);
      tile[layout.vectors - 1] = Vec{};
      return read_row(view, address(view, row_of(0), head), layout.classes, floats(tile));
    }
    const bool direct = is_direct(view);
    float* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!has(lanes, lane)) {
        rows[lane] = zeros_;
      } else if (direct) {
        rows[lane] = reinterpret_cast<float*>(address(view, row_of(lane), head));
      } else {
        rows[lane] = staging_ + lane * length_;
        read_row(view, address(view, row_of(lane), head), layout.classes, rows[lane]);
      }
    }
    transpose_in(rows, tile);
  }

  // Rows outside `lanes` are left as they are.
  template <class RowOf>
  FK_INLINE void scatter(const Vec* tile, const View& view, RowOf row_of, int64_t head,
                         LaneSet lanes) {
    if (layout.one_row) {
      if (lanes) write_row(floats(tile), layout.classes, view.type, address(view, row_of(0), head));
      return;
    }
    const bool direct = is_direct(view);
    float* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] = !has(lanes, lane) ? discard_
                   : direct          ? reinterpret_cast<float*>(address(view, row_of(lane), head))
                                     : staging_ + lane * length_;
    }
    transpose_out(tile, rows);
    for (int lane = 0; lane < kLanes && !direct; ++lane) {
      if (has(lanes, lane)) {
        write_row(rows[lane], layout.classes, view.type, address(view, row_of(lane), head));
      }
    }
  }

  void read(const View& view, int64_t row, int64_t head, LaneSet lanes, Vec* tile) {
    if (lanes == kAllLanes && is_direct(view)) {
      return transpose_in(Strided{view, row, head}, tile);
    }
    gather(view, [=](int lane) { return row + lane; }, head, lanes, tile);
  }

  void write(const Vec* tile, const View& view, int64_t row, int64_t head, LaneSet lanes) {
    if (lanes == kAllLanes && is_direct(view)) {
      return transpose_out(tile, Strided{view, row, head});
    }
    scatter(tile, view, [=](int lane) { return row + lane; }, head, lanes);
  }

  void clear(Vec* tile) const {
    for (int64_t c = 0, end = layout.vectors; c < end; ++c) tile[c] = Vec{};
  }

  const Layout layout;

 private:
  // Evenly spaced rows. Their addresses stay in registers, where an array's would not fit.
  struct Strided {
    float* first;
    int64_t stride;

    Strided(const View& view, int64_t row, int64_t head)
        : first(reinterpret_cast<float*>(address(view, row, head))), stride(view.row_stride) {}
    FK_INLINE float* operator[](int lane) const { return first + lane * stride; }
  };

  static float* floats(const Vec* tile) { return reinterpret_cast<float*>(const_cast<Vec*>(tile)); }

  bool is_direct(const View& view) const {
    return is_plain(view) && layout.classes >= 4 && !layout.one_row;
  }

  template <class Rows>
  FK_INLINE void transpose_in(const Rows& rows, Vec* tile) const {
    for_fours([&](int64_t c) {
      Vec groups[4];
      for (int n = 0; n < 4; ++n) groups[n] = load_groups(rows, n, c);
      transpose_groups(groups, tile + c);
    });
  }

  template <class Rows>
  FK_INLINE void transpose_out(const Vec* tile, const Rows& rows) const {
    for_fours([&](int64_t c) {
      Vec groups[4];
      transpose_groups(tile + c, groups);
      for (int n = 0; n < 4; ++n) store_groups(groups[n], rows, n, c);
    });
  }

  // The last four overlap the four before, so nothing past a row's end is touched.
  template <class Step>
  FK_INLINE void for_fours(Step step) const {
    const int64_t last = layout.classes < 4 ? 0 : layout.classes - 4;
    for (int64_t c = 0; c < last; c += 4) step(c);
    step(last);
  }

  const int64_t length_;
  Vec* free_;
  float *zeros_, *discard_, *staging_;
};

}  // namespace fk::cpu::FK_LEVEL
