// A row of classes in a group's registers. Slot s of lane l holds class l + s · width, so that
// neighbouring threads touch neighbouring memory.
#pragma once

#include <cuda_fp16.h>

#include "common/half.h"
#include "cuda/group.cuh"

namespace fk::cuda {

struct Math {
  using Real = float;
  static FK_INLINE float exp(float x) { return expf(x); }
  static FK_INLINE float log(float x) { return logf(x); }
};

template <int kSlots>
struct Row {
  float at[kSlots];

  FK_DEVICE float& operator[](int slot) { return at[slot]; }
  FK_DEVICE float operator[](int slot) const { return at[slot]; }
};

// Where a row of a view starts, in elements.
FK_DEVICE int64_t offset_of(const View& view, int64_t row, int64_t head = 0) {
  return row * view.row_stride + head * view.head_stride;
}

// A contiguous float32 matrix, or one matrix a head.
FK_DEVICE View plain_view(const float* data, int64_t rows, int64_t classes) {
  return {const_cast<float*>(data), Type::float32, classes, rows * classes, 1};
}

// One thread's classes of whichever row its group holds.
template <int kSlots>
class Classes {
 public:
  using Values = Row<kSlots>;

  FK_DEVICE Classes(const Group& of, int64_t count) : group(of), left_(int(count) - of.lane) {}

  FK_DEVICE int class_of(int slot) const { return group.lane + slot * group.width; }
  FK_DEVICE bool has(int slot) const { return slot * group.width < left_; }

  // Slots past the last class are worked on too: without branches, the slots' work overlaps.
  template <class Step>
  FK_DEVICE void each(Step step) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) step(slot);
  }

  template <class Term>
  FK_DEVICE float sum(Term term) const {
    float own = 0;
    each([&](int slot) { own += term(slot); });
    return group.sum(own);
  }

  // Slots past the last class get a probability of 0, which as a logit is −inf. A row that is not
  // wanted is never read, and arrives as zeros.
  FK_DEVICE Values read(const View& view, int64_t offset, bool wanted, bool logits = false) const {
    Values row;
    each([&](int slot) { row[slot] = logits && !has(slot) ? -INFINITY : 0.0f; });
    if (!wanted) return row;
    if (view.type == Type::float32) {
      walk<float>(view, offset, [&](int slot, float* from) { row[slot] = *from; });
      return row;
    }
    // Converted afterwards, so that no load waits for the one before.
    uint16_t bits[kSlots] = {};
    walk<uint16_t>(view, offset, [&](int slot, uint16_t* from) { bits[slot] = *from; });
    each([&](int slot) {
      const float half = __half2float(__ushort_as_half(bits[slot]));
      if (has(slot)) row[slot] = view.type == Type::float16 ? half : from_bfloat16(bits[slot]);
    });
    return row;
  }

  FK_DEVICE void write(const Values& row, const View& view, int64_t offset, bool wanted) const {
    if (!wanted || !view.data) return;
    if (view.type == Type::float32) {
      return walk<float>(view, offset, [&](int slot, float* to) { *to = row[slot]; });
    }
    uint16_t bits[kSlots];
    each([&](int slot) {
      const uint16_t half = __half_as_ushort(__float2half_rn(row[slot]));
      bits[slot] = view.type == Type::float16 ? half : to_bfloat16(row[slot]);
    });
    walk<uint16_t>(view, offset, [&](int slot, uint16_t* to) { *to = bits[slot]; });
  }

  FK_DEVICE void clear_unless(bool kept, Values& row) const {
    each([&](int slot) { row[slot] = kept ? row[slot] : 0.0f; });
  }

  const Group group;

 private:
  template <class Element, class Visit>
  FK_DEVICE void walk(const View& view, int64_t offset, Visit visit) const {
    Element* element = static_cast<Element*>(view.data) + (offset + group.lane * view.class_stride);
    int64_t step = group.width * view.class_stride;
#ifdef __CUDA_ARCH__
    // Or the compiler keeps every multiple of every view's step in a register, for the next row.
    asm volatile("" : "+l"(step));
#endif
    each([&](int slot) {
      if (has(slot)) visit(slot, element);
      element += step;
    });
  }

  const int left_;
};

}  // namespace fk::cuda
