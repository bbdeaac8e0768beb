// The three types of a tensor's elements, to and from float32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/half.h"
#include "cuda/grid.cuh"

namespace fk::cuda {

struct Float32 {
  using Bits = float;
  static FK_DEVICE float widen(Bits bits) { return bits; }
  static FK_DEVICE Bits narrow(float value) { return value; }
};

struct Float16 {
  using Bits = uint16_t;
  static FK_DEVICE float widen(Bits bits) { return __half2float(__ushort_as_half(bits)); }
  static FK_DEVICE Bits narrow(float value) { return __half_as_ushort(__float2half_rn(value)); }
};

struct Bfloat16 {
  using Bits = uint16_t;
  static FK_DEVICE float widen(Bits bits) { return from_bfloat16(bits); }
  static FK_DEVICE Bits narrow(float value) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  }
};

FK_INLINE int bytes_of(Type type) { return type == Type::float32 ? 4 : 2; }

// Calls use(element) with one of the three. A kernel branches once for a whole row, so one kernel
// serves every type at the speed of three.
template <class Use>
FK_DEVICE void with_type(Type type, Use use) {
  if (type == Type::float32) {
    use(Float32());
  } else if (type == Type::bfloat16) {
    use(Bfloat16());
  } else {
    use(Float16());
  }
}

}  // namespace fk::cuda
