// Cross-entropy and the most probable class of logits that are upsampled a few pixels at a time.
//
// A cell is the space between two neighbouring inputs, or beyond the first or the last. Each lane
// has one cell of a row, and takes that cell's pixels in turn. Its four corners, and their
// gradients, then stay in that lane, and nothing is gathered or scattered but the labels.
#pragma once

#include "cpu/cross_entropy.h"

namespace fk::cpu::FK_LEVEL {

// Where the outputs of one axis lie among its inputs, in exact integers.
class Axis {
 public:
  Axis(int64_t inputs, int64_t outputs, bool align_corners) : inputs_(inputs), outputs_(outputs) {
    if (align_corners && inputs > 1) {
      step_ = inputs - 1, offset_ = unit_ = outputs > 1 ? outputs - 1 : 1;
    } else {
      step_ = 2 * inputs, unit_ = 2 * outputs, offset_ = inputs + outputs;
    }
  }

  // Cell n ends at input n. This is the first output that lies in it or after it.
  int64_t first(int64_t cell) const {
    const int64_t before = cell * unit_ - offset_;
    return before > 0 ? smaller((before + step_ - 1) / step_, outputs_) : 0;
  }

  int64_t most_in_a_cell() const { return smaller(unit_ / step_ + 1, outputs_); }

  // An output's weight on its cell's near or far input. An outer cell has the same one twice.
  float weight(int64_t output, int64_t cell, bool far) const {
    const int64_t past = step_ * output + offset_ - cell * unit_;
    return cell == 0 || cell == inputs_ ? 0.5f : float(double(far ? past : unit_ - past) / unit_);
  }

 private:
  int64_t inputs_, outputs_, step_, unit_, offset_;
};

// One output column in each of a block's cells.
struct Columns {
  Vec left, right;  // the weights
  Ints at;          // 0 in a lane that has none
  LaneSet present;
};

// What kLanes cells have at their two ends, for one class and input row.
struct Ends {
  Vec left, right;
};

// Up to kMostRows output rows of one row of cells, at the same columns.
struct Patch {
  static constexpr int kMostRows = 4;

  int64_t row, block;
  float top[kMostRows], bottom[kMostRows];  // the weights
  const Columns* columns;
};

template <int kValue>
struct Count {
  static constexpr int value = kValue;
};

class Upsampler {
 public:
  static int64_t scratch_bytes(const Inputs& in) {
    const Upsampler sizes(in);
    return sizes.blocks_ * (4 * in.classes * sizeof(Ends) + sizes.turns_ * sizeof(Columns)) +
           ((Patch::kMostRows + 1) * in.classes + 2 * (sizes.blocks_ + 2)) * sizeof(Vec);
  }

  Upsampler(const Inputs& in, int64_t image, void* scratch) : Upsampler(in) {
    image_ = image;
    tiles_ = static_cast<Vec*>(scratch);
    spare = tiles_ + Patch::kMostRows * k_;
    line_ = reinterpret_cast<float*>(spare + k_);
    ends_ = reinterpret_cast<Ends*>(spare + k_ + 2 * (blocks_ + 2));
    columns_ = reinterpret_cast<Columns*>(ends_ + 4 * blocks_ * k_);
    for (int64_t n = 0; n < blocks_ * turns_; ++n) columns_[n] = Columns();
    for (int64_t cell = 0, column = 0; cell <= size_.width; ++cell) {
      Columns* own = columns_ + cell / kLanes * turns_;
      for (const int64_t end = across_.first(cell + 1); column < end; ++column, ++own) {
        const int lane = cell % kLanes;
        own->left[lane] = across_.weight(column, cell, false);
        own->right[lane] = across_.weight(column, cell, true);
        own->at[lane] = int32_t(column), own->present |= 1u << lane;
      }
    }
  }

  // Calls visit(patch, count of its rows) over a row of cells. Those are taken in order.
  template <class Visit>
  FK_INLINE void for_patches(int64_t cell, bool with_gradient, Visit visit) {
    top_ = hold(cell > 0 ? cell - 1 : 0, with_gradient);
    bottom_ = hold(smaller(cell, size_.height - 1), with_gradient);
    const int64_t begin = down_.first(cell), end = down_.first(cell + 1);
    for (int64_t row = begin; row < end; row += Patch::kMostRows) {
      Patch patch{row, 0, {}, {}, nullptr};
      const int64_t rows = smaller(end - row, Patch::kMostRows);
      for (int n = 0; n < rows; ++n) {
        patch.top[n] = down_.weight(row + n, cell, false);
        patch.bottom[n] = down_.weight(row + n, cell, true);
      }
      for (; patch.block < blocks_; ++patch.block) {
        const Columns* const last = (patch.columns = columns_ + patch.block * turns_) + turns_;
        for (; patch.columns < last && patch.columns->present; ++patch.columns) {
          rows == 4   ? visit(patch, Count<4>())
          : rows == 3 ? visit(patch, Count<3>())
          : rows == 2 ? visit(patch, Count<2>())
                      : visit(patch, Count<1>());
        }
      }
    }
  }

  // Among an image's pixels.
  FK_INLINE int64_t first_of(const Patch& patch, int n) const {
    return (patch.row + n) * size_.out_width;
  }

  FK_INLINE Vec* tile(int n) const { return tiles_ + n * k_; }

  // Fills a tile for each of the patch's rows, and finds their largest logits.
  template <int kRows>
  FK_INLINE void blend(const Patch& patch, Vec (&largest)[kRows]) const {
    const Ends *const top = top_ + patch.block * k_, *const bottom = bottom_ + patch.block * k_;
    const Vec left = patch.columns->left, right = patch.columns->right;
    // A weight of 0 must not meet −inf. Only the first output of a cell can have one.
    const Ints has_right = right != 0.0f, has_bottom = splat(patch.bottom[0]) != 0.0f;
    const auto along = [=](const Ends& ends) {
      return left * ends.left + right * (Vec)((Ints)ends.right & has_right);
    };
    Vec most[kRows], on_top[kRows], on_bottom[kRows];
    for (int n = 0; n < kRows; ++n) {
      most[n] = splat(-INFINITY);
      on_top[n] = splat(patch.top[n]), on_bottom[n] = splat(patch.bottom[n]);
    }
    Vec* const x = tiles_;
    for (int64_t c = 0, k = k_; c < k; ++c) {
      const Vec above = along(top[c]), below = along(bottom[c]);
#pragma GCC unroll 4
      for (int n = 0; n < kRows; ++n) {
        const Vec far = n ? below : (Vec)((Ints)below & has_bottom);
        most[n] = max(x[n * k + c] = on_top[n] * above + on_bottom[n] * far, most[n]);
      }
    }
    for (int n = 0; n < kRows; ++n) largest[n] = most[n];
  }

  // The reverse: adds the tiles, times their slopes, to the gradients of their cells' corners.
  template <int kRows>
  FK_INLINE void spread(const Patch& patch, const Vec (&slopes)[kRows]) const {
    const int64_t own = (2 * blocks_ + patch.block) * k_;
    Ends *const top = top_ + own, *const bottom = bottom_ + own;
    const Vec left = patch.columns->left, right = patch.columns->right, *const x = tiles_;
    Vec on_top[kRows], on_bottom[kRows];
    for (int n = 0; n < kRows; ++n) {
      on_top[n] = slopes[n] * patch.top[n], on_bottom[n] = slopes[n] * patch.bottom[n];
    }
    for (int64_t c = 0, k = k_; c < k; ++c) {
      Vec above = on_top[0] * x[c], below = on_bottom[0] * x[c];
#pragma GCC unroll 4
      for (int n = 1; n < kRows; ++n) {
        above += on_top[n] * x[n * k + c], below += on_bottom[n] * x[n * k + c];
      }
      top[c].left += left * above, top[c].right += right * above;
      bottom[c].left += left * below, bottom[c].right += right * below;
    }
  }

  // Of an input row that is still held, once the cells on both its sides are done.
  void write_gradient(int64_t row, const View& out) const {
    const Ends* const ends = ends_ + (2 + row % 2) * blocks_ * k_;
    const int64_t width = size_.width, bytes = bytes_of(out.type);
    float *const lefts = line_, *const rights = line_ + (blocks_ + 2) * kLanes;
    store(lefts + blocks_ * kLanes, Vec{});
    for (int64_t c = 0; c < k_; ++c) {
      for (int64_t block = 0; block < blocks_; ++block) {
        store(lefts + block * kLanes, ends[block * k_ + c].left);
        store(rights + block * kLanes, ends[block * k_ + c].right);
      }
      const float before = lefts[0], after = rights[width];
      for (int64_t n = 0; n < width; n += kLanes) {
        store(rights + n, load(rights + n) + load(lefts + n + 1));
      }
      rights[0] += before, rights[width - 1] += after;
      const int64_t start = ((image_ * k_ + c) * size_.height + row) * width;
      write_row(rights, width, out.type, static_cast<char*>(out.data) + start * bytes);
    }
  }

  Vec* spare = nullptr;  // a tile

 private:
  explicit Upsampler(const Inputs& in)
      : logits_(in.anchor),
        size_(in.upsampling),
        down_(size_.height, size_.out_height, size_.align_corners),
        across_(size_.width, size_.out_width, size_.align_corners),
        k_(in.classes),
        blocks_(size_.width / kLanes + 1),
        turns_(across_.most_in_a_cell()) {}

  // An input row by blocks and then classes. Two are held, and their gradients follow them.
  __attribute__((noinline)) Ends* hold(int64_t row, bool with_gradient) {
    Ends* const ends = ends_ + row % 2 * blocks_ * k_;
    if (held_[row % 2] == row) return ends;
    held_[row % 2] = row;
    const int64_t width = size_.width, bytes = bytes_of(logits_.type);
    const int64_t start = image_ * logits_.head_stride + row * size_.line_stride;
    const int64_t step = kLanes * logits_.row_stride * bytes;
    const View along{nullptr, logits_.type, 0, 0, logits_.row_stride};
    store(line_ + width + 2, Vec{});
    for (int64_t c = 0; c < k_; ++c) {
      read_row(along, address(logits_, 0, 0, c) + start * bytes, width, line_ + 1);
      line_[0] = line_[1], line_[width + 1] = line_[width];
      const Ahead ahead(logits_, start + (c + 2) * logits_.class_stride, step);
      for (int64_t block = 0; block < blocks_; ++block) {
        ahead.fetch(block);
        ends[block * k_ + c] = {load(line_ + block * kLanes), load(line_ + block * kLanes + 1)};
      }
    }
    if (with_gradient) __builtin_memset(ends + 2 * blocks_ * k_, 0, blocks_ * k_ * sizeof(Ends));
    return ends;
  }

  const View logits_;
  const Upsampling size_;
  const Axis down_, across_;
  const int64_t k_, blocks_, turns_;
  int64_t image_ = 0, held_[2] = {-1, -1};
  Vec* tiles_ = nullptr;
  float* line_ = nullptr;
  Ends *ends_ = nullptr, *top_ = nullptr, *bottom_ = nullptr;
  Columns* columns_ = nullptr;
};

struct NothingAhead {
  FK_INLINE void fetch(int64_t) const {}
};

// A band of input rows has the cells that end at them, and an image's last band the last cell too.
FK_INLINE int64_t end_of_cells(const Inputs& in, Span band) {
  return band.end + (band.end == in.upsampling.height);
}

// Writes a tally for each row of cells, so that the bands play no part in any result's bits. The
// gradient of a band's last row needs the next band's first cells, which are then done twice.
inline void upsampled_cross_entropy(const Inputs& in, const Sums& out, const Backward* call,
                                    int64_t image, Span band, void* scratch) {
  const Layout layout(in.classes, false);
  Upsampler upsampler(in, image, scratch);
  const CrossEntropy loss(in, layout, upsampler.spare);
  const int64_t own_end = end_of_cells(in, band);
  for (int64_t cell = band.begin; cell < (call ? band.end + 1 : own_end); ++cell) {
    Doubles sum{}, divisor{};
    upsampler.for_patches(cell, call, [&](const Patch& patch, auto count) {
      constexpr int kRows = decltype(count)::value;
      const Columns& columns = *patch.columns;
      Targets targets[kRows];
      Vec largest[kRows] = {}, slopes[kRows] = {};
      LaneSet counted = 0;
      for (int n = 0; n < kRows; ++n) {
        const int64_t first = in.entry(upsampler.first_of(patch, n), image);
        targets[n] = {in, layout, columns.present, [&](int at) { return first + columns.at[at]; }};
        counted |= lanes_not_zero(targets[n].weights);
      }
      if (counted) upsampler.blend(patch, largest);
#pragma GCC unroll 1
      for (int n = 0; n < kRows; ++n) {
        const int64_t first = upsampler.first_of(patch, n);
        const auto pixel_of = [&](int lane) { return first + columns.at[lane]; };
        Vec losses{};
        if (counted) {
          slopes[n] = slopes_of(call, image, pixel_of);
          losses =
              loss.losses(upsampler.tile(n), largest[n], targets[n], slopes[n], NothingAhead());
          sum += losses, divisor += targets[n].divisors();
        }
        for (int lane = 0; out.rows && lane < kLanes; ++lane) {
          if (has(columns.present, lane)) out.rows[in.item(pixel_of(lane), image)] = losses[lane];
        }
      }
      if (counted && call) upsampler.spread(patch, slopes);
    });
    if (out.tallies && cell < own_end) {
      out.tallies[image * (in.upsampling.height + 1) + cell] = {sum.total(), divisor.total(), 0, 0};
    }
    if (call && cell > band.begin) upsampler.write_gradient(cell - 1, call->gradients.anchor);
  }
}

inline void upsampled_top_classes(const Inputs& in, const TopClasses& out, int64_t image, Span band,
                                  void* scratch) {
  const Layout layout(in.classes, false);
  Upsampler upsampler(in, image, scratch);
  for (int64_t cell = band.begin; cell < end_of_cells(in, band); ++cell) {
    upsampler.for_patches(cell, false, [&](const Patch& patch, auto count) {
      const Columns& columns = *patch.columns;
      Vec largest[decltype(count)::value];
      upsampler.blend(patch, largest);
#pragma GCC unroll 1
      for (int n = 0; n < count.value; ++n) {
        const int64_t first = in.item(upsampler.first_of(patch, n), image);
        const auto item_of = [&](int lane) { return first + columns.at[lane]; };
        write_top_classes(upsampler.tile(n), largest[n], layout, columns.present, out, item_of,
                          NothingAhead());
      }
    });
  }
}

}  // namespace fk::cpu::FK_LEVEL
