// The three types of a tensor's elements, to and from float32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include "cuda/grid.cuh"

namespace fk::cuda {

// `Pair` is two neighbours, which move and convert together.
struct Float32 {
  using Bits = float;
  using Pair = float2;
  static constexpr Bits kMinusInfinity = -INFINITY;
  static FK_DEVICE Pair twice(Bits bits) { return {bits, bits}; }
  static FK_DEVICE Pair first(Bits bits) { return {bits, 0}; }
  static FK_DEVICE float widen(Bits bits) { return bits; }
  static FK_DEVICE float2 widen(Pair pair) { return pair; }
  static FK_DEVICE Bits narrow(float value) { return value; }
  static FK_DEVICE Pair narrow(float first, float second) { return {first, second}; }
};

struct Halves {
  using Bits = uint16_t;
  using Pair = uint32_t;
  static FK_DEVICE Pair twice(Bits bits) { return bits * 0x10001u; }
  static FK_DEVICE Pair first(Bits bits) { return bits; }
};

struct Float16 : Halves {
  static constexpr Bits kMinusInfinity = 0xfc00;
  static FK_DEVICE float widen(Bits bits) { return __half2float(__ushort_as_half(bits)); }
  static FK_DEVICE float2 widen(Pair pair) { return {widen(Bits(pair)), widen(Bits(pair >> 16))}; }
  static FK_DEVICE Bits narrow(float value) { return __half_as_ushort(__float2half_rn(value)); }
  static FK_DEVICE Pair narrow(float first, float second) {
    const __half2 both = __floats2half2_rn(first, second);
    return reinterpret_cast<const Pair&>(both);
  }
};

struct Bfloat16 : Halves {
  static constexpr Bits kMinusInfinity = 0xff80;
  static FK_DEVICE float widen(Bits bits) { return __uint_as_float(Pair{bits} << 16); }
  static FK_DEVICE float2 widen(Pair pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
  }
  static FK_DEVICE Bits narrow(float value) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  }
  static FK_DEVICE Pair narrow(float first, float second) {
    const __nv_bfloat162 both = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const Pair&>(both);
  }
};

FK_INLINE int bytes_of(Type type) { return type == Type::float32 ? 4 : 2; }

// Calls use(element) with one of the three. A kernel branches once for a whole row, so one kernel
// serves every type at the speed of three. Tests of equality would become a slower jump table.
template <class Use>
FK_DEVICE void with_type(Type type, Use use) {
  if (type < Type::float16) {
    use(Float32());
  } else if (type > Type::float16) {
    use(Bfloat16());
  } else {
    use(Float16());
  }
}

}  // namespace fk::cuda
