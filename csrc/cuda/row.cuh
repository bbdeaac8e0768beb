// A row of classes in a group's registers. The lanes take its pairs of classes in turn, so that
// neighbouring threads read neighbouring memory.
#pragma once

#include "cuda/group.cuh"
#include "cuda/operand.cuh"

namespace fk::cuda {

struct Math {
  using Real = float;

  // In two instructions. Rounding the product costs up to 4e-6 of a result above 1e-30, as rounding
  // x already has. Subnormal results are 0.
  static FK_INLINE float exp(float x) {
    float power = x * 1.44269504f;
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
#else
    return power < -126 ? 0.0f : exp2f(power);
#endif
  }

  // For an x outside ½ to 2, where the hardware's logarithm errs by less than 1e-6 of the result.
  static FK_INLINE float log(float x) {
#ifdef __CUDA_ARCH__
    return __logf(x);
#else
    return logf(x);
#endif
  }

  // To one unit in the last place, for an x that is not subnormal.
  static FK_INLINE float inverse(float x) {
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1 / x;
#endif
  }
};

template <int kSlots>
struct Row {
  float at[kSlots];

  FK_DEVICE float& operator[](int slot) { return at[slot]; }
  FK_DEVICE float operator[](int slot) const { return at[slot]; }
};

// One thread's classes of whichever row its group holds.
template <int kSlots>
class Classes {
 public:
  using Values = Row<kSlots>;

  FK_DEVICE explicit Classes(const RowPlan& plan) : group(plan.lanes), log_lanes_(plan.log_lanes) {
    const int left = (plan.classes & (2 * group.lanes - 1)) - 2 * group.lane;
    held_ = 2 * (plan.classes >> (log_lanes_ + 1)) + (left < 0 ? 0 : smaller(left, 2));
  }

  FK_DEVICE bool has(int slot) const { return slot < full_slots(kSlots) || slot < held_; }

  FK_DEVICE int class_of(int slot) const {
    return (slot & ~1) * group.lanes + 2 * group.lane + (slot & 1);
  }

  // −1 for another lane's class.
  FK_DEVICE int slot_of(int position) const {
    const bool is_own = (position >> 1 & (group.lanes - 1)) == group.lane;
    return is_own ? (position >> log_lanes_ & ~1) + (position & 1) : -1;
  }

  // Slots past the last class are worked on too: without branches, the slots' work overlaps.
  template <class Step>
  FK_DEVICE void each(Step step) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) step(slot);
  }

  // This thread's share of a sum over the row.
  template <class Term>
  FK_DEVICE float own_sum(Term term) const {
    float own = 0;
    each([&](int slot) { own += term(slot); });
    return own;
  }

  template <class Term>
  FK_DEVICE float sum(Term term) const {
    return group.sum(own_sum(term));
  }

  // Slots past the last class get a probability of 0, which as a logit is −inf. A row that is not
  // wanted arrives as zeros.
  FK_DEVICE Values read(const Located& from, bool wanted, bool logits = false) const {
    Values row;
    with_type(from.type, [&](auto element) {
      using Bits = typename decltype(element)::Bits;
      using Pair = typename decltype(element)::Pair;
      const Bits padding = logits ? element.kMinusInfinity : Bits();
      each_address<Bits, Pair>(
          from,
          [&](int slot, Bits* at) {
            Pair word = element.twice(padding);
            if (wanted && has(slot)) word = element.first(*at);
            row[slot] = element.widen(word).x;
          },
          [&](int slot, Pair* at) {
            Pair pair = element.twice(padding);
            if ((wanted || from.is_buffered) && has(slot)) pair = *at;
            const float2 both = element.widen(pair);
            row[slot] = both.x, row[slot + 1] = both.y;
          });
    });
    clear_unless(wanted, row);
    return row;
  }

  FK_DEVICE void write(const Values& row, const Located& to) const {
    with_type(to.type, [&](auto element) {
      using Bits = typename decltype(element)::Bits;
      using Pair = typename decltype(element)::Pair;
      each_address<Bits, Pair>(
          to,
          [&](int slot, Bits* at) {
            const Bits bits = element.narrow(row[slot]);
            if (has(slot)) *at = bits;
          },
          [&](int slot, Pair* at) {
            const Pair pair = element.narrow(row[slot], row[slot + 1]);
            if (has(slot)) *at = pair;
          });
    });
  }

  // The `asm` keeps this rare case a branch. As a choice it would cost every slot an instruction.
  FK_DEVICE void clear_unless(bool kept, Values& row) const {
    if (kept) return;
    asm volatile("");
    each([&](int slot) { row[slot] = 0; });
  }

  const Group group;

 private:
  template <class Bits, class Pair, class OfSingle, class OfPair>
  FK_DEVICE void each_address(const Located& row, OfSingle of_single, OfPair of_pair) const {
    const auto each_pair = [&](char* start) {
      Pair* const own = reinterpret_cast<Pair*>(start) + group.lane;
#pragma unroll
      for (int slot = 0; slot < kSlots; slot += 2) of_pair(slot, own + slot / 2 * group.lanes);
    };
    // Apart, since an address that is known to be in shared memory takes fewer instructions.
    if (row.is_paired && row.is_buffered) return each_pair(shared_memory() + row.offset);
    if (row.is_paired) return each_pair(row.in_place);
    const int64_t step = row.class_stride, leap = (2 * group.lanes - 1) * step;
    char* own = row.start() + 2 * group.lane * step;
    each([&](int slot) {
      of_single(slot, reinterpret_cast<Bits*>(own));
      own += slot % 2 ? leap : step;
    });
  }

  int log_lanes_, held_;
};

}  // namespace fk::cuda
