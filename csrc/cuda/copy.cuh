// Moves a run of bytes between global and shared memory, 16 at a time.
//
// A run lies in shared memory as it does in global memory modulo 16, so it may start anywhere. Its
// ragged ends go in smaller units, and nothing outside it is touched.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/grid.cuh"

namespace fk::cuda {

constexpr int kVector = 16;

FK_DEVICE int misalignment(const void* address) {
  return int(reinterpret_cast<uintptr_t>(address)) & (kVector - 1);
}

// Starts a copy, which `await_copies` ends. It passes no register, so any number can be under way.
struct ToShared {
  template <class Unit>
  static FK_DEVICE void move(char* global, char* shared) {
    if constexpr (sizeof(Unit) >= 4) {
      __pipeline_memcpy_async(shared, global, sizeof(Unit));
    } else {
      *reinterpret_cast<Unit*>(shared) = *reinterpret_cast<Unit*>(global);
    }
  }
};

// This thread's copies alone: a barrier must follow before others' are read.
FK_DEVICE void await_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

struct ToGlobal {
  template <class Unit>
  static FK_DEVICE void move(char* global, char* shared) {
    *reinterpret_cast<Unit*>(global) = *reinterpret_cast<Unit*>(shared);
  }
};

// What `threads` threads copy together, of which this one is `thread`.
struct Run {
  char *global, *shared;
  int bytes, thread, threads;

  // With `kMost`, no thread has more than that many vectors to move.
  template <class Direction, int kMost = 0>
  FK_DEVICE void copy() const {
    const int head = smaller(-misalignment(global) & (kVector - 1), bytes);
    const int body = (bytes - head) & -kVector, ends = bytes - body;
    const unsigned first = head + kVector * thread, step = kVector * threads;
    const int left = body - kVector * thread;
    char *own_global = global + first, *own_shared = shared + first;
#pragma unroll
    for (int n = 0; kMost ? n < kMost : int(n * step) < left; ++n) {
      if (int(n * step) < left) Direction::template move<uint4>(own_global, own_shared);
      own_global += step, own_shared += step;
    }
    if (ends == 0) return;
    const int unit = (misalignment(global) | bytes) & 2 ? 2 : 4;
#pragma unroll 1
    for (int done = unit * thread; done < ends; done += unit * threads) {
      const int at = done < head ? done : done + body;
      move<Direction>(unit, global + at, shared + at);
    }
  }

  template <class Direction>
  static FK_DEVICE void move(int unit, char* global, char* shared) {
    if (unit == 4) {
      Direction::template move<uint32_t>(global, shared);
    } else {
      Direction::template move<uint16_t>(global, shared);
    }
  }
};

}  // namespace fk::cuda
