// The moving average with its bias correction, and its gradient. Elementwise, so not on tiles.
#pragma once

#include "common/terms.h"
#include "cpu/tile.h"

namespace fk::cpu::FK_LEVEL {

constexpr int64_t kEmaRun = 1024, kEmaAhead = 512;

// A run of one row as contiguous floats: in place if it is that already, else through a buffer.
struct Run {
  const View& view;
  float buffer[kEmaRun];

  explicit Run(const View& of) : view(of) {
    for (int64_t c = 0; c < kEmaRun && !view.data; ++c) buffer[c] = 0;
  }

  float* at(int64_t row, int64_t column) {
    const bool in_place = view.data && is_plain(view);
    return in_place ? reinterpret_cast<float*>(address(view, row, 0, column)) : buffer;
  }

  const float* read(int64_t row, int64_t column, int64_t count) {
    if (view.data && !is_plain(view)) read_row(view, address(view, row, 0, column), count, buffer);
    return at(row, column);
  }

  void flush(int64_t row, int64_t column, int64_t count) {
    if (view.data && !is_plain(view)) {
      write_row(buffer, count, view.type, address(view, row, 0, column));
    }
  }
};

// Both directions mix two inputs into one value, and write two multiples of it.
struct Mix {
  float of_x, of_y, to_u, to_v;
};

FK_INLINE void mix(const float* x, const float* y, Mix by, int64_t count, float* u, float* v) {
  // The processor's own prefetcher stops at every page, which leaves bandwidth unused.
  const auto ahead = [](const float* at) { return Ahead({const_cast<float*>(at)}, kEmaAhead, 4); };
  const auto streams = together(ahead(x), ahead(y), ahead(u), ahead(v));
  int64_t c = 0;
  for (; c + kLanes <= count; c += kLanes) {
    if (c % 16 == 0) streams.fetch(c);
    const Vec mixed = by.of_x * load(x + c) + by.of_y * load(y + c);
    store(u + c, by.to_u * mixed);
    store(v + c, by.to_v * mixed);
  }
  // A whole vector here too, so that a value is rounded the same way wherever it lies.
  Vec rest_x{}, rest_y{};
  for (int lane = 0; c + lane < count; ++lane)
    rest_x[lane] = x[c + lane], rest_y[lane] = y[c + lane];
  const Vec mixed = by.of_x * rest_x + by.of_y * rest_y;
  for (int lane = 0; c + lane < count; ++lane) {
    u[c + lane] = by.to_u * mixed[lane];
    v[c + lane] = by.to_v * mixed[lane];
  }
}

inline void ema_rows(const Ema& in, Span rows) {
  Run first(in.first), second(in.second), first_out(in.first_out), second_out(in.second_out);
  const float kept = float(in.momentum), added = float(1 - in.momentum);
  const auto runs_on = [&](const View& view) {
    return !view.data || view.row_stride == in.columns * view.class_stride;
  };
  const bool rows_join =
      runs_on(in.first) && runs_on(in.second) && runs_on(in.first_out) && runs_on(in.second_out);
  int64_t step = 0;
  float correction = 0;
  for (int64_t row = rows.begin, next; row < rows.end; row = next) {
    if (const int64_t own = in.steps ? in.steps[row] : in.step; own != step) {
      step = own;
      correction = float(1 / ema_bias(in.momentum, step));
    }
    // Rows of one step count as a single long row, since ten classes would not fill a vector.
    next = rows_join && !in.steps ? rows.end : row + 1;
    while (rows_join && next < rows.end && in.steps[next] == step) ++next;
    const int64_t length = (next - row) * in.columns;
    for (int64_t column = 0; column < length; column += kEmaRun) {
      const int64_t count = smaller(kEmaRun, length - column);
      const float *x = first.read(row, column, count), *y = second.read(row, column, count);
      float *u = first_out.at(row, column), *v = second_out.at(row, column);
      mix(x, y, in.backward ? Mix{1, correction, kept, added} : Mix{kept, added, 1, correction},
          count, u, v);
      first_out.flush(row, column, count);
      second_out.flush(row, column, count);
    }
  }
}

// A block of a matrix whose columns lie together in memory, copied so that its rows do.
class Transposed {
 public:
  static constexpr int64_t kRows = 16, kColumns = 256;

  static bool suits(const View& view) {
    return view.data && view.row_stride == 1 && view.class_stride > 1;
  }

  View of(const View& view, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    View block = view;
    if (view.data) block.data = address(view, row, 0, column);
    if (!suits(view)) return block;
    const View down{nullptr, view.type, 0, 0, 1};
    for (int64_t first = 0; first < columns; first += kLanes) {
      float lines[kLanes][kRows] = {};
      for (int64_t n = 0; n < smaller(kLanes, columns - first); ++n) {
        const char* line = address(block, 0, 0, first + n);
        __builtin_prefetch(line + 2 * kRows * bytes_of(view.type), 0, 2);
        read_row(down, line, rows, lines[n]);
      }
      for (int64_t n = 0; n < kRows; n += 4) {
        Vec groups[4], across[4];
        for (int m = 0; m < 4; ++m) groups[m] = load_groups(lines, m, n);
        transpose_groups(groups, across);
        for (int m = 0; m < 4; ++m) store(&copy_[n + m][first], across[m]);
      }
    }
    return {copy_, Type::float32, kColumns, 0, 1};
  }

 private:
  float copy_[kRows][kColumns];
};

inline void ema(const Ema& in, Span rows) {
  if (!Transposed::suits(in.first) && !Transposed::suits(in.second)) return ema_rows(in, rows);
  Transposed first, second;
  for (int64_t row = rows.begin; row < rows.end; row += Transposed::kRows) {
    for (int64_t column = 0; column < in.columns; column += Transposed::kColumns) {
      Ema block = in;
      block.rows = smaller(Transposed::kRows, rows.end - row);
      block.columns = smaller(Transposed::kColumns, in.columns - column);
      block.first = first.of(in.first, row, column, block.rows, block.columns);
      block.second = second.of(in.second, row, column, block.rows, block.columns);
      if (in.first_out.data) block.first_out.data = address(in.first_out, row, 0, column);
      if (in.second_out.data) block.second_out.data = address(in.second_out, row, 0, column);
      if (in.steps) block.steps += row;
      ema_rows(block, {0, block.rows});
    }
  }
}

}  // namespace fk::cpu::FK_LEVEL
