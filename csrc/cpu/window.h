// Sums of probabilities over each pixel's window, along the rows and then down the columns.
//
// A running sum would subtract, and leave the rounding of large values in the place of small ones.
#pragma once

#include "cpu/softmax.h"

namespace fk::cpu::FK_LEVEL {

inline void write_probabilities(const Inputs& in, float* out, Span rows, void* scratch) {
  const Layout layout(in.classes);
  Tiles tiles(scratch, layout);
  Vec* p = tiles.take();
  Stream anchor(tiles, in, in.anchor), planes(tiles, in, in.contiguous(out));
  for_tiles(in, layout, rows, [&](Spot at) {
    const Lanes lanes(in, layout, at);
    anchor.read(at, lanes.counted, p);
    if (in.from_logits) {
      softmax(p, layout, lanes.counted, together(anchor.ahead(at), planes.ahead(at)));
    }
    planes.write(p, at, lanes.present, lanes.present);
  });
}

class WindowSums {
  static constexpr int64_t kVectors = 4, kStep = kVectors * kLanes, kGroup = 4;

 public:
  static int64_t scratch_bytes(const Windows& of) {
    const int64_t pitch = round_up(of.width, kStep), side = 2 * of.radius + 1;
    return ((2 * side + 2) * pitch + 2 * (pitch + side + 3 * kStep)) * sizeof(float);
  }

  WindowSums(const Windows& of, void* scratch) : of_(of), line_(static_cast<float*>(scratch)) {
    for (int64_t x = 0; x < padded_; ++x) line_[x] = 0;
  }

  // In place. Rows come in blocks as high as a window, so a window is the end of one block and the
  // start of the next: three additions a pixel at any radius (van Herk, 1992).
  void sum_plane(float* plane) {
    float *ends = blocks_, *rows = blocks_ + side_ * pitch_;
    for (int64_t n = 0; n < side_ * pitch_; ++n) ends[n] = 0;
    // Row y completes the window of row y − radius.
    for (int64_t y = 0, n = 0; y < of_.height + of_.radius; ++y) {
      float* row = rows + n * pitch_;
      if (y < of_.height) {
        sum_along(plane + y * of_.width, row);
      } else {
        for (int64_t x = 0; x < pitch_; ++x) row[x] = 0;
      }
      const bool is_last = n + 1 == side_;
      for (int64_t x = 0; x < pitch_; x += kLanes) {
        const Vec start = n ? load(starts_ + x) + load(row + x) : load(row + x);
        store(starts_ + x, start);
        store(sums_ + x, is_last ? start : start + load(ends + (n + 1) * pitch_ + x));
      }
      if (y >= of_.radius) copy_floats(sums_, plane + (y - of_.radius) * of_.width, of_.width);
      if (++n < side_) continue;
      for (int64_t x = (side_ - 1) * pitch_ - kLanes; x >= pitch_; x -= kLanes) {
        store(rows + x, load(rows + x) + load(rows + x + pitch_));
      }
      float* const free = ends;
      ends = rows, rows = free, n = 0;
    }
  }

 private:
  // In groups of four pixels, and those that are left over.
  void sum_along(const float* row, float* out) {
    copy_floats(row, line_ + of_.radius, of_.width);
    const int64_t grouped = side_ / kGroup * kGroup;
    for (int64_t x = 0; grouped && x < pitch_ + grouped; x += kLanes) {
      const float* at = line_ + x;
      store(groups_ + x, (load(at) + load(at + 1)) + (load(at + 2) + load(at + 3)));
    }
    for (int64_t x = 0; x < pitch_; x += kStep) {
      Vec sums[kVectors] = {};
      const auto add = [&](const float* at) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[v] += load(at + v * kLanes);
      };
      for (int64_t u = 0; u < grouped; u += kGroup) add(groups_ + x + u);
      for (int64_t u = grouped; u < side_; ++u) add(line_ + x + u);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) store(out + x + v * kLanes, sums[v]);
    }
  }

  const Windows of_;
  const int64_t side_ = 2 * of_.radius + 1, pitch_ = round_up(of_.width, kStep);
  const int64_t padded_ = round_up(pitch_ + side_ + kStep, kStep);
  float *const line_, *const groups_ = line_ + padded_, *const starts_ = groups_ + padded_;
  float *const sums_ = starts_ + pitch_, *const blocks_ = sums_ + pitch_;
};

inline void sum_windows(const Windows& of, int64_t plane, void* scratch) {
  WindowSums(of, scratch).sum_plane(of.out + plane * of.height * of.width);
}

}  // namespace fk::cpu::FK_LEVEL
