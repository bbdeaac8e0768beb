// Runs a kernel with a fiber for each CUDA thread.
//
// A warp runs as far as it can before the next one starts, and so does a thread within its warp.
// A missing barrier therefore reads stale memory in one of the two orders.
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda_pipeline_primitives.h"
#include "cuda_runtime.h"

namespace emulator {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 512;

constexpr size_t kStackBytes = 260 << 10;

enum class State { at_warp_barrier, at_block_barrier, done };

struct Copy {
  void* to;
  char bytes[16];
  size_t count;
};

struct Fiber {
  std::vector<Copy> copies;
  void* context[5];
  State state;
  int line;
  unsigned exchanges;
  uint64_t words[2];  // two, since a thread may give its next word before all have read the last
};

Fiber fibers[kMostThreads];
void* scheduler[5];
const std::function<void()>* current_kernel;

// swapcontext makes a system call, which would be nearly all of the time.
// `noipa`, as callers must assume that these change every register and all memory.
#define UNSANITIZED __attribute__((noipa, no_sanitize("address", "undefined")))
UNSANITIZED void jump(void** to) { __builtin_longjmp(to, 1); }
UNSANITIZED void switch_context(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void suspend(State state, int line) {
  Fiber& own = fibers[threadIdx.x];
  own.state = state;
  own.line = line;
  switch_context(own.context, scheduler);
}

[[noreturn]] void fail(const char* problem) {
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, problem);
  std::abort();
}

void serve() {
  for (;;) {
    suspend(State::done, 0);
    (*current_kernel)();
    if (!fibers[threadIdx.x].copies.empty()) fail("it ends with a copy under way");
  }
}

UNSANITIZED void start(ucontext_t* context) {
  if (!__builtin_setjmp(scheduler)) setcontext(context);
}

bool create_fibers() {
  for (threadIdx.x = 0; threadIdx.x < kMostThreads; ++threadIdx.x) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp =
        mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // Staggered, or the tops of all stacks would share a few cache sets.
    context.uc_stack.ss_size = kStackBytes - threadIdx.x % 16 * 256;
    makecontext(&context, serve, 0);
    start(&context);
  }
  return true;
}

unsigned in_order(unsigned position, unsigned count) {
  return controls.descending ? count - 1 - position : position;
}

// On a GPU, threads that wait at different barriers hang or read garbage.
void require_together(const Fiber& one, const Fiber& other) {
  if (one.state == other.state && one.line == other.line) return;
  std::fprintf(stderr, "block %u: threads stop at different barriers, on lines %d and %d\n",
               blockIdx.x, one.line, other.line);
  std::abort();
}

void run_warp(unsigned first) {
  do {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + in_order(lane, kWarp);
      switch_context(scheduler, fibers[threadIdx.x].context);
    }
    for (unsigned lane = 1; lane < kWarp; ++lane) {
      require_together(fibers[first], fibers[first + lane]);
    }
  } while (fibers[first].state == State::at_warp_barrier);
}

void run_block(unsigned warps) {
  for (Fiber& fiber : fibers) fiber.exchanges = 0;
  do {
    for (unsigned warp = 0; warp < warps; ++warp) run_warp(in_order(warp, warps) * kWarp);
    for (unsigned warp = 1; warp < warps; ++warp) require_together(fibers[0], fibers[warp * kWarp]);
  } while (fibers[0].state != State::done);
}

// Tensor cores cut each term off at the 24th bit of the largest, and the sum toward zero (Fasi et
// al., "Numerical behavior of NVIDIA tensor cores", 2021). Later GPUs keep more bits than this.
float truncated_sum(const double (&terms)[5]) {
  double largest = 0, sum = 0;
  for (const double term : terms) largest = std::max(largest, fabs(term)), sum += term;
  if (!isfinite(sum) || largest == 0) return float(sum);
  const double unit = fk::bit_cast<double>(fk::bit_cast<uint64_t>(largest) >> 52 << 52) * 0x1p-24;
  const double per_unit = 1 / unit;
  int64_t units = 0;
  for (const double term : terms) units += int64_t(term * per_unit);
  return float(fk::bit_cast<double>(fk::bit_cast<uint64_t>(units * unit) >> 29 << 29));
}

}  // namespace

void add_tf32_product(float (&sums)[4], const float (&left)[4], const float (&right)[2]) {
  // One copy serves, as a warp's threads all pass a barrier before another warp runs. It has two
  // halves for the reason that `words` has.
  static double lefts[2][16][8], rights[2][8][8];
  const auto tf32 = [](float x) { return __uint_as_float(__float_as_uint(x) & 0xffffe000u); };
  const unsigned own = threadIdx.x, turn = fibers[own].exchanges++ % 2;
  const unsigned g = own % kWarp / 4, t = own % 4;
  for (int n = 0; n < 4; ++n) lefts[turn][g + n % 2 * 8][t + n / 2 * 4] = tf32(left[n]);
  for (int n = 0; n < 2; ++n) rights[turn][g][t + n * 4] = tf32(right[n]);
  wait(Wait::warp, __LINE__);
  for (int n = 0; n < 4; ++n) {
    const double *a = lefts[turn][g + n / 2 * 8], *b = rights[turn][2 * t + n % 2];
    for (int half = 0; half < 2; ++half, a += 4, b += 4) {
      sums[n] = truncated_sum({sums[n], a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]});
    }
  }
}

void wait(Wait scope, int line) {
  suspend(scope == Wait::block ? State::at_block_barrier : State::at_warp_barrier, line);
}

uint64_t exchange(uint64_t word, unsigned lane, int line) {
  const unsigned own = threadIdx.x, turn = fibers[own].exchanges++ % 2;
  fibers[own].words[turn] = word;
  wait(Wait::warp, line);
  return fibers[own / kWarp * kWarp + lane].words[turn];
}

void record(const cudaLaunchConfig_t& config, const void* kernel, std::string arguments) {
  Dl_info module;
  dladdr(kernel, &module);
  controls.launches.push_back({current_device, uintptr_t(config.stream),
                               uintptr_t(kernel) - uintptr_t(module.dli_fbase), config.gridDim.x,
                               config.blockDim.x, config.dynamicSmemBytes, std::move(arguments)});
}

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (!blocks || !threads || threads > kMostThreads || threads % kWarp) {
    return cudaErrorInvalidConfiguration;
  }
  if (controls.fails) return cudaErrorLaunchFailure;
  [[maybe_unused]] static const bool created = create_fibers();
  current_kernel = &kernel;
  gridDim = config.gridDim;
  // Of the exact size and full of NaN, so that an overrun or a stale value shows.
  std::vector<uint4> shared(config.dynamicSmemBytes / sizeof(uint4));
  shared_memory = reinterpret_cast<char*>(shared.data());
  for (unsigned block = 0; block < blocks; ++block) {
    shared.assign(shared.size(), {~0u, ~0u, ~0u, ~0u});
    blockIdx.x = in_order(block, blocks);
    run_block(threads / kWarp);
  }
  return cudaSuccess;
}

}  // namespace emulator

void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes) {
  if ((uintptr_t(shared) | uintptr_t(global)) % bytes) emulator::fail("a copy is misaligned");
  emulator::Copy& copy = emulator::fibers[threadIdx.x].copies.emplace_back();
  copy.to = shared, copy.count = bytes;
  std::memcpy(copy.bytes, global, bytes);
  std::memset(shared, 0xff, bytes);
}

void __pipeline_wait_prior(size_t) {
  std::vector<emulator::Copy>& copies = emulator::fibers[threadIdx.x].copies;
  for (const emulator::Copy& copy : copies) std::memcpy(copy.to, copy.bytes, copy.count);
  copies.clear();
}
