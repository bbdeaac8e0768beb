// A row of classes in a group's registers. Slot s of lane l holds class l · kSlots + s.
#pragma once

#include "cuda/elements.cuh"
#include "cuda/group.cuh"
#include "cuda/plan.cuh"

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

  static FK_INLINE float log(float x) { return logf(x); }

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

// A row in shared memory, in its tensor's type.
struct Staged {
  int start;
  Type type;

  template <class Element>
  FK_DEVICE typename Element::Bits* as(Element) const {
    return reinterpret_cast<typename Element::Bits*>(shared_memory() + start);
  }

  FK_DEVICE float at(int position) const {
    float value;
    with_type(type, [&](auto element) { value = element.widen(as(element)[position]); });
    return value;
  }
};

// One thread's classes of whichever row its group holds.
template <int kSlots>
class Classes {
 public:
  using Values = Row<kSlots>;

  FK_DEVICE explicit Classes(const RowPlan& plan)
      : group(plan.lanes), first(group.lane * kSlots), left_(plan.classes - first) {}

  FK_DEVICE bool has(int slot) const { return slot < left_; }

  // Slots below this hold a class of a wanted row.
  FK_DEVICE int held(bool wanted) const { return opaque(wanted ? left_ : 0); }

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
  // wanted is never read, and arrives as zeros.
  FK_DEVICE Values read(const Staged& from, bool wanted, bool logits = false) const {
    const int count = held(wanted);
    const float padding = wanted && logits ? -INFINITY : 0.0f;
    Values row;
    with_type(from.type, [&](auto element) {
      const auto* own = from.as(element) + first;
      each([&](int slot) { row[slot] = slot < count ? element.widen(own[slot]) : padding; });
    });
    return row;
  }

  FK_DEVICE void write(const Values& row, const Staged& to) const {
    const int count = held(true);
    with_type(to.type, [&](auto element) {
      auto* own = to.as(element) + first;
      each([&](int slot) {
        const auto bits = element.narrow(row[slot]);
        if (slot < count) own[slot] = bits;
      });
    });
  }

  FK_DEVICE void clear_unless(bool kept, Values& row) const {
    each([&](int slot) { row[slot] = kept ? row[slot] : 0.0f; });
  }

  const Group group;
  const int first;

 private:
  // Or the compiler keeps every slot's comparison in a register from one row to the next.
  static FK_DEVICE int opaque(int value) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+r"(value));
#endif
    return value;
  }

  const int left_;
};

}  // namespace fk::cuda
