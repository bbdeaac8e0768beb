// The moving average with its bias correction, and its gradient. Elementwise, so not on tiles.
#pragma once

#include "common/terms.h"
#include "cpu/convert.h"
#include "cpu/kernels.h"

namespace fk::cpu::FK_LEVEL {

constexpr int64_t kEmaRun = 1024;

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

inline void ema(const Ema& in, Span rows) {
  Run first(in.first), second(in.second), first_out(in.first_out), second_out(in.second_out);
  const float kept = float(in.momentum), added = float(1 - in.momentum);
  const auto runs_on = [&](const View& view) {
    return !view.data || view.row_stride == in.columns * view.class_stride;
  };
  const bool rows_join = runs_on(in.first) && runs_on(in.second);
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
      if (in.backward) {
#pragma omp simd
        for (int64_t c = 0; c < count; ++c) {
          const float by_ensemble = x[c] + correction * y[c];
          u[c] = kept * by_ensemble;
          v[c] = added * by_ensemble;
        }
      } else {
#pragma omp simd
        for (int64_t c = 0; c < count; ++c) {
          const float ensemble = kept * x[c] + added * y[c];
          u[c] = ensemble;
          v[c] = correction * ensemble;
        }
      }
      first_out.flush(row, column, count);
      second_out.flush(row, column, count);
    }
  }
}

}  // namespace fk::cpu::FK_LEVEL
