// Runs tasks on OpenMP's threads, which are torch's too when it has loaded the same runtime.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "cpu/kernels.h"

namespace fk::cpu {

// GNU OpenMP hangs in a forked child, whose pool of threads is gone, so children use one thread.
inline bool forked = false;
inline const int fork_hook = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// Products of small probabilities underflow, and x86 takes 100 times longer over a subnormal.
class FlushSubnormals {
#ifdef __SSE__
 public:
  FlushSubnormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(before_); }

 private:
  const unsigned before_ = _mm_getcsr();
#endif
};

// Under this many elements a thread, waking it costs more than it saves.
constexpr int64_t kElementsPerThread = 3072;

// Each thread's scratch memory: its own buffer if that is enough, since at small shapes an aligned
// allocation costs a tenth of the kernel.
class Scratch {
 public:
  Scratch(int team, int64_t bytes) : lines_((bytes + 63) / 64) {
    for (int member = 0; member < team && lines_ > kOwnLines; ++member) {
      allocated_.emplace_back(new Line[lines_]);
    }
  }

  void* of(int member) const {
    thread_local const std::unique_ptr<Line[]> own(new Line[kOwnLines]());
    Line* lines = allocated_.empty() ? own.get() : allocated_[member].get();
    if (kChecked && lines_) std::memset(lines, 0xff, lines_ * sizeof(Line));
    return lines;
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
#ifdef FK_CHECKED
  // Exact sizes full of NaN, so that an overrun or a stale value shows.
  static constexpr bool kChecked = true;
#else
  static constexpr bool kChecked = false;
#endif
  static constexpr int64_t kOwnLines = kChecked ? 0 : 8192;

  const int64_t lines_;
  std::vector<std::unique_ptr<Line[]>> allocated_;
};

// Calls run(task, scratch) for every task. Tasks must not throw.
template <class Run>
void for_tasks(int threads, int64_t tasks, int64_t elements, int64_t scratch_bytes, Run run) {
  constexpr int64_t kMostThreads = 256;
  const int64_t useful = std::min<int64_t>({threads, tasks, elements / kElementsPerThread});
  const int team = forked ? 1 : int(std::clamp<int64_t>(useful, 1, kMostThreads));
  const Scratch scratch(team, scratch_bytes);
  // A thread works through its own share, then helps with the others': cores that are shared with
  // other programs rarely run at one speed.
  struct alignas(64) Share {
    int64_t next, end;
  } shares[kMostThreads];
  for (int n = 0; n < team; ++n) shares[n] = {tasks * n / team, tasks * (n + 1) / team};
  const auto work = [&](int member) {
    [[maybe_unused]] const FlushSubnormals flush;
    void* own = scratch.of(member);
    for (int turn = 0; turn < team; ++turn) {
      Share& share = shares[(member + turn) % team];
      const auto claim = [&] { return __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED); };
      for (int64_t task = claim(); task < share.end; task = claim()) run(task, own);
    }
  };
#ifdef _OPENMP
  if (team > 1) {
    // With num_threads(team), libgomp would end the pool's other threads, and torch start them
    // anew.
#pragma omp parallel
    if (const int member = omp_get_thread_num(); member < team) work(member);
    return;
  }
#endif
  work(0);
}

// Part `part` of `parts` nearly equal spans, cut at multiples of `step`.
inline Span span_of(int64_t part, int64_t parts, int64_t size, int64_t step = 16) {
  const int64_t steps = (size + step - 1) / step;
  return {std::min(size, steps * part / parts * step),
          std::min(size, steps * (part + 1) / parts * step)};
}

constexpr int64_t kMostParts = 256;

// A part has whole tiles of rows. A row that is worth a task by itself is a tile too.
inline int64_t row_step(int64_t classes) { return classes >= 4096 ? 1 : 16; }

// It also has enough elements to be worth claiming.
inline int64_t row_parts(int64_t batch, int64_t heads, int64_t classes) {
  const int64_t most = std::min(batch / row_step(classes), batch * heads * classes / 1024);
  return std::clamp<int64_t>(most, 1, kMostParts);
}

}  // namespace fk::cpu
