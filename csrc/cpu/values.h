// Checks of values that run before anything is written.
#pragma once

#include <stdexcept>
#include <string>

#include "common/half.h"

namespace fk::cpu {

inline float element_of(const View& view, int64_t row, int64_t head, int64_t column) {
  const int64_t at = row * view.row_stride + head * view.head_stride + column * view.class_stride;
  if (view.type == Type::float32) return static_cast<const float*>(view.data)[at];
  const uint16_t bits = static_cast<const uint16_t*>(view.data)[at];
  return view.type == Type::float16 ? from_float16(bits) : from_bfloat16(bits);
}

// Whether its first counted rows are near distributions. With logits, a few elements deny that.
inline bool may_be_probabilities(const Inputs& in, const View& view) {
  constexpr double kSlack = 0.02;
  int rows_left = 4;
  for (int64_t entry = 0; view.data && entry < in.entries(); ++entry) {
    for (int64_t head = 0; head < in.joint_heads() && in.counts(entry); ++head) {
      double sum = 0;
      for (int64_t c = 0; c < in.classes; ++c) {
        const float value = in.planes ? element_of(view, entry % in.batch, entry / in.batch, c)
                                      : element_of(view, entry, head, c);
        if (!(value >= 0) || (sum += value) > 1 + kSlack) return false;
      }
      if (sum < 1 - kSlack) return false;
      if (--rows_left == 0) return true;
    }
  }
  return false;
}

inline void check_labels(const Inputs& in) {
  const int64_t *const labels = in.labels, classes = in.classes;
  for (int64_t row = 0, end = labels ? in.entries() : 0; row < end; ++row) {
    if (labels[row] < classes || !in.is_labelled(row)) continue;
    throw std::invalid_argument("labels holds " + std::to_string(labels[row]) + " but there are " +
                                std::to_string(classes) + " classes; use 0 to " +
                                std::to_string(classes - 1) +
                                ", and for an unlabelled row a negative label or ignore_index");
  }
}

inline void check_index(const Inputs& in) {
  const Ensemble& state = in.ensemble;
  for (int64_t row = 0; state.index && row < in.batch; ++row) {
    const int64_t sample = state.index[row];
    if ((sample >= 0 && sample < state.samples) || !in.counts(row)) continue;
    throw std::invalid_argument("index holds " + std::to_string(sample) + " but the ensemble has " +
                                std::to_string(state.samples) + " samples; use 0 to " +
                                std::to_string(state.samples - 1));
  }
}

inline void check_steps(const int64_t* steps, int64_t rows) {
  for (int64_t row = 0; steps && row < rows; ++row) {
    if (steps[row] >= 1) continue;
    throw std::invalid_argument("step holds " + std::to_string(steps[row]) +
                                "; steps count from 1");
  }
}

}  // namespace fk::cpu
