// Runs tasks on OpenMP's threads, which are torch's too when it has loaded the same runtime.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <memory>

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

// Calls run(task, scratch) for every task. Tasks must not throw.
template <class Run>
void for_tasks(int threads, int64_t tasks, int64_t elements, int64_t scratch_bytes, Run run) {
  const int64_t useful = std::min<int64_t>({threads, tasks, elements / kElementsPerThread});
  const int team = forked ? 1 : int(std::max<int64_t>(useful, 1));
  // An allocation a thread, so that a sanitizer sees an overrun.
  struct alignas(64) Line {
    char bytes[64];
  };
  const int64_t lines = (scratch_bytes + 63) / 64;
  const auto scratch = std::make_unique<std::unique_ptr<Line[]>[]>(team);
  for (int member = 0; member < team && lines; ++member) scratch[member].reset(new Line[lines]);
  const auto work = [&](int member, int members) {
    [[maybe_unused]] const FlushSubnormals flush;
    if (lines) std::memset(scratch[member].get(), 0, lines * sizeof(Line));
    for (int64_t task = tasks * member / members; task < tasks * (member + 1) / members; ++task) {
      run(task, scratch[member].get());
    }
  };
#ifdef _OPENMP
  if (team > 1) {
#pragma omp parallel num_threads(team)
    work(omp_get_thread_num(), omp_get_num_threads());
    return;
  }
#endif
  work(0, 1);
}

// Part `part` of `parts` nearly equal spans, cut at multiples of `step`.
inline Span span_of(int64_t part, int64_t parts, int64_t size, int64_t step = 16) {
  const int64_t steps = (size + step - 1) / step;
  return {std::min(size, steps * part / parts * step),
          std::min(size, steps * (part + 1) / parts * step)};
}

}  // namespace fk::cpu
