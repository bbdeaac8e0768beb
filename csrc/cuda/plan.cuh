// How rows are spread over threads. It depends on the shape alone.
#pragma once

#include <type_traits>

#include "cuda/grid.cuh"

namespace fk::cuda {

constexpr int kRowThreads = 128, kVectorBytes = 16;

// How many blocks of kRowThreads should fit a multiprocessor, if a thread holds three rows. Left to
// itself, the compiler spills a few registers to fit one block more.
FK_INLINE constexpr int resident_blocks(int slots) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
  if (slots > 22) return 2;  // Three only just fit sm_90.
#endif
  return slots <= 6 ? 6 : slots <= 10 ? 5 : slots <= 18 ? 4 : 3;
}

// Divides with one product, where a GPU would take a subroutine.
struct Divisor {
  uint64_t value = 1, inverse = UINT64_MAX;

  struct Result {
    int64_t quotient, remainder;
  };

  FK_DEVICE Result divide(uint64_t number) const {
    return (number | value) >> 32
               ? corrected<uint64_t>(number, __umul64hi(number, inverse))
               : corrected<uint32_t>(number, uint32_t(number) * (inverse >> 32) >> 32);
  }

  // The inverse is rounded down, so the quotient may be 1 too small.
  template <class Number>
  FK_DEVICE Result corrected(Number number, Number quotient) const {
    Number rest = number - quotient * Number(value);
    if (rest >= Number(value)) ++quotient, rest -= Number(value);
    return {int64_t(quotient), int64_t(rest)};
  }
};

// A row lies in the registers of a group of `lanes` adjacent threads, `slots` classes in each.
// A tile is the rows of one warp, or one row for a whole block.
struct RowPlan {
  int classes, slots, log_lanes, lanes, tile_rows, tile_threads;
  int64_t items = 0;  // the rows of all heads
  Divisor inner;      // the heads of a row, or the rows of an image

  bool needs_heads = true;  // or nothing asks for the row and head of a whole tile's items

  FK_INLINE RowPlan(int64_t count, int slots_a_lane, int log_of_lanes)
      : classes(int(count)),
        slots(slots_a_lane),
        log_lanes(log_of_lanes),
        lanes(1 << log_of_lanes),
        tile_rows(lanes < kWarp ? kWarp / lanes : 1),
        tile_threads(lanes * tile_rows) {}

  int64_t wave() const { return kMultiprocessors * resident_blocks(slots); }

  // In whole waves, a thread takes up to eight rows, which share its first and last instructions.
  // It brings room for its slots in each of the `buffers`.
  Grid grid(int buffers) const {
    constexpr int kTurns = 8;
    const int64_t blocks = std::max<int64_t>(divide_up(items, kRowThreads / lanes), 1);
    return {std::min({blocks, divide_up(blocks, kTurns * wave()) * wave(), kMostBlocks}),
            kRowThreads, 4 * slots * kRowThreads * buffers};
  }
};

// The numbers of slots that a kernel is compiled for.
template <int... kChoices>
struct Slots {
  // The fewest that hold a row, or 0.
  static int fitting(int64_t classes, int log_lanes) {
    for (const int slots : {kChoices...}) {
      if (slots << log_lanes >= classes) return slots;
    }
    return 0;
  }

  // The plan with the fewest instructions: a lane spends those of eight slots on its row as such.
  // A batch that leaves the GPU idle is done sooner with more lanes to a row.
  static RowPlan plan(const Inputs& in, int fewest_lanes = 1) {
    constexpr int kRowWork = 8, kFewSlots = 10, kFewElements = 1 << 18;
    const bool is_small = in.batch * in.heads * in.classes < kFewElements;
    const auto cost = [](const RowPlan& plan) { return (plan.slots + kRowWork) * plan.lanes; };
    RowPlan best(in.classes, 0, 0);
    for (const int log_lanes : {0, 1, 2, 3, 4, 5, 7}) {
      const RowPlan plan(in.classes, fitting(in.classes, log_lanes), log_lanes);
      if (!plan.slots || plan.lanes < fewest_lanes) continue;
      if (is_small && plan.slots > kFewSlots && plan.lanes < kWarp) continue;
      if (!best.slots || cost(plan) < cost(best)) best = plan;
    }
    const uint64_t inner = std::max<int64_t>(in.planes ? in.batch : in.heads, 1);
    best.items = in.batch * in.heads, best.inner = {inner, UINT64_MAX / inner};
    return best;
  }

  // Calls use(slots) with the plan's number as a constant.
  template <class Use>
  static void with(const RowPlan& plan, Use use) {
    ((plan.slots == kChoices ? use(std::integral_constant<int, kChoices>()) : void()), ...);
  }
};

using RowSlots = Slots<6, 10, 18, 22, 32>;
// For kernels that are a small part of their loss's time, and so not worth five compilations.
using CoarseSlots = Slots<10, 18, 32>;

// The slots that hold a class in every lane, since fewer slots were not enough in either list.
FK_INLINE constexpr int full_slots(int slots) { return slots > 18 ? 18 : slots > 10 ? 10 : 0; }

}  // namespace fk::cuda
