// CUDA's float16, through the conversions that the CPU backend has.
#pragma once

#include "common/half.h"

struct __half {
  uint16_t bits;
};

inline __half __ushort_as_half(uint16_t bits) { return {bits}; }
inline uint16_t __half_as_ushort(__half value) { return value.bits; }
inline float __half2float(__half value) { return fk::from_float16(value.bits); }
inline __half __float2half_rn(float value) { return {fk::to_float16(value)}; }

struct alignas(4) __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float x, float y) {
  return {__float2half_rn(x), __float2half_rn(y)};
}
