// 16-bit floats, rounded to nearest even. Free of branches, so that loops over them vectorise.
#pragma once

#include "common/arguments.h"

namespace fk {

template <class To, class From>
FK_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

FK_INLINE float from_bfloat16(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }

FK_INLINE uint16_t to_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  return static_cast<uint16_t>(value == value ? rounded : 0x7fc0u);
}

FK_INLINE float from_float16(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffu, sign = (uint32_t{half} & 0x8000u) << 16;
  const uint32_t rebias = magnitude >= 0x7c00u ? 224u : 112u;
  const uint32_t normal = (magnitude << 13) + (rebias << 23);
  const uint32_t tiny = bit_cast<uint32_t>(static_cast<float>(int(magnitude)) * 0x1p-24f);
  return bit_cast<float>(sign | (magnitude < 0x400u ? tiny : normal));
}

FK_INLINE uint16_t to_float16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffffu;
  const uint32_t normal = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  // Floats near 0.5 are 2^-24 apart, as float16's subnormals are, so this sum does the rounding.
  const uint32_t tiny = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  const uint32_t special = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  const uint32_t finite = magnitude < (113u << 23) ? tiny : normal;
  const uint32_t half = magnitude >= (143u << 23) ? special : finite;
  return static_cast<uint16_t>(half | ((bits >> 16) & 0x8000u));
}

}  // namespace fk
