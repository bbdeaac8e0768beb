// How rows are spread over threads. It depends on the number of classes alone.
#pragma once

#include <type_traits>

#include "cuda/grid.cuh"

namespace fk::cuda {

constexpr int kRowThreads = 128;

// A row lies in the registers of a group of `lanes` adjacent threads, `slots` adjacent classes in
// each. A tile is the rows of one warp, or one row for a whole block.
struct RowPlan {
  int classes, slots, lanes, log_lanes;
  int tile_rows;
  // Bytes from row to row in shared memory. An odd number of vectors spreads rows over the banks,
  // and one is spare, for a row that starts in the middle of a vector.
  int pitch;

  RowPlan(int64_t count, int slots_a_lane, int log_of_lanes)
      : classes(int(count)),
        slots(slots_a_lane),
        lanes(1 << log_of_lanes),
        log_lanes(log_of_lanes),
        tile_rows(std::max(kWarp / lanes, 1)),
        pitch((divide_up(4 * classes, 16) * 16 + 16) | 16) {}

  // For `buffers` views of every row of a block.
  int shared_bytes(int threads, int buffers) const { return threads / lanes * pitch * buffers; }

  Grid grid(int64_t rows, int buffers) const {
    const int64_t blocks = divide_up(rows, kRowThreads / lanes);
    return {std::clamp<int64_t>(blocks, 1, kMostBlocks), kRowThreads,
            shared_bytes(kRowThreads, buffers)};
  }
};

// The numbers of slots that a kernel is compiled for. They are odd, so that the lanes of a group
// read different banks of shared memory.
template <int... kChoices>
struct Slots {
  // The plan with the fewest instructions: a lane spends those of five slots on its row as such.
  static RowPlan plan(int64_t classes, int fewest_lanes = 2) {
    constexpr int kRowWork = 5, kManySlots = 20;
    int best_slots = 0, best_log_lanes = 0;
    for (const int log_lanes : {0, 1, 2, 3, 4, 5, 7}) {
      for (const int slots : {kChoices...}) {
        if (1 << log_lanes < fewest_lanes) continue;
        // Many slots are slow in a small batch, so they only serve to keep a row within a warp.
        if (slots << log_lanes < classes || (slots > kManySlots && log_lanes < 5)) continue;
        if (!best_slots || (slots + kRowWork) << log_lanes < (best_slots + kRowWork)
                                                                 << best_log_lanes) {
          best_slots = slots, best_log_lanes = log_lanes;
        }
      }
    }
    return {classes, best_slots, best_log_lanes};
  }

  // Calls use(slots) with the plan's number as a constant.
  template <class Use>
  static void with(const RowPlan& plan, Use use) {
    ((plan.slots == kChoices ? use(std::integral_constant<int, kChoices>()) : void()), ...);
  }
};

using RowSlots = Slots<5, 9, 13, 19, 33>;
// For kernels that are a small part of their loss's time, and so not worth five compilations.
using CoarseSlots = Slots<9, 19, 33>;
using JointSlots = Slots<5, 9>;

// How many blocks of kRowThreads should fit a multiprocessor, if a thread holds three rows. Left to
// itself, the compiler spills a few registers to fit one block more.
FK_INLINE constexpr int resident_blocks(int slots) {
  return slots <= 5 ? 6 : slots <= 9 ? 5 : slots <= 19 ? 4 : 3;
}

}  // namespace fk::cuda
