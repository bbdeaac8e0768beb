// Checks of the integers that index memory. They run before anything is written.
#pragma once

#include <stdexcept>
#include <string>

#include "common/arguments.h"

namespace fk::cpu {

inline void check_labels(const Inputs& in) {
  const int64_t *const labels = in.labels, classes = in.classes;
  for (int64_t row = 0, end = labels ? in.entries() : 0; row < end; ++row) {
    if (labels[row] < classes || !in.counts(row)) continue;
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
