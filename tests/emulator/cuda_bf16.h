// CUDA's bfloat16, through the conversion that the CPU backend has.
#pragma once

#include "common/half.h"

struct __nv_bfloat16 {
  uint16_t bits;
};

inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return {fk::to_bfloat16(value)}; }
