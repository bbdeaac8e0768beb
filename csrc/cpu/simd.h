// Vectors of FK_LANES floats, on the compiler's vector extensions, with exp and log.
//
// Everything built on this lives in the namespace FK_LEVEL and calls no inline library code:
// the linker could otherwise pick an AVX copy of a function for a processor without AVX.
#pragma once

#include <float.h>
#include <math.h>

#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "common/half.h"

namespace fk::cpu::FK_LEVEL {

constexpr int kLanes = FK_LANES;

typedef float Vec __attribute__((vector_size(kLanes * 4), may_alias));
typedef float UnalignedVec __attribute__((vector_size(kLanes * 4), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Bits __attribute__((vector_size(kLanes * 4)));
typedef float HalfVec __attribute__((vector_size(kLanes * 2)));
typedef double HalfDoubles __attribute__((vector_size(kLanes * 4), aligned(8), may_alias));

FK_INLINE Vec splat(float value) { return value - Vec{}; }
FK_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
FK_INLINE void store(float* to, Vec values) { *reinterpret_cast<UnalignedVec*>(to) = values; }
FK_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
FK_INLINE int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

template <class Vector, class Value, int... kLane>
FK_INLINE Vector of_lanes(Value value, std::integer_sequence<int, kLane...>) {
  return Vector{value(kLane)...};
}

// The vector of value(lane). Filled in a loop, it would pass through memory.
template <class Vector, class Value>
FK_INLINE Vector of_lanes(Value value) {
  return of_lanes<Vector>(value, std::make_integer_sequence<int, kLanes>());
}

// Keeps a product from being fused into a sum, so that the difference of equal products is 0.
FK_INLINE Vec rounded(Vec product) {
#if defined(__AVX2__)
  asm("" : "+v"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

// As the x86 instructions do, these return `b` if either is NaN.
FK_INLINE Vec max(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_max_ps(a, b);
#elif defined(__AVX2__) && FK_LANES == 8
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

FK_INLINE Vec min(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_min_ps(a, b);
#elif defined(__AVX2__) && FK_LANES == 8
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}

// A Vec in double. As one vector of twice a register's width, GCC would pass it through memory.
struct __attribute__((may_alias)) Doubles {
  HalfDoubles low, high;

  FK_INLINE void operator+=(Vec values) {
#if defined(__AVX512F__)
    low += _mm512_cvtps_pd(_mm512_castps512_ps256(values));
    high += _mm512_cvtps_pd(_mm512_extractf32x8_ps(values, 1));
#elif defined(__AVX2__) && FK_LANES == 8
    low += _mm256_cvtps_pd(_mm256_castps256_ps128(values));
    high += _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1));
#else
    for (int lane = 0; lane < kLanes / 2; ++lane) {
      low[lane] += values[lane];
      high[lane] += values[lane + kLanes / 2];
    }
#endif
  }

  FK_INLINE Vec rounded() const {
    const HalfVec halves[] = {__builtin_convertvector(low, HalfVec),
                              __builtin_convertvector(high, HalfVec)};
    return load(reinterpret_cast<const float*>(halves));
  }

  FK_INLINE double total() const {
    const HalfDoubles pairs = low + high;
    double even = 0, odd = 0;
    for (int lane = 0; lane < kLanes / 2; lane += 2) even += pairs[lane], odd += pairs[lane + 1];
    return even + odd;
  }
};

constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

struct Math {
  using Real = Vec;

  static FK_INLINE Vec inverse(Vec x) { return 1.0f / x; }

  // For x ≤ 0, to one unit in the last place. Results below the smallest normal float are 0.
  static FK_INLINE Vec exp(Vec x) {
    // Adding 1.5·2^23 rounds to an integer n in the low bits; the 127 makes that 2^n's exponent.
    constexpr float kRounder = 12582912.0f + 127.0f;
    x = max(splat(-88.0f), x);
    const Vec rounded = x * 1.44269504f + kRounder;
    const Vec n = rounded - kRounder;
    const Vec r = (x - n * kLn2High) - n * kLn2Low;
    const Vec high = 0.0416680016f + r * (0.0083741555f + r * 0.00138436526f);
    const Vec series = 1.0f + r * (1.0f + r * (0.49999994f + r * (0.166664317f + r * high)));
#if defined(__AVX512F__)
    return _mm512_scalef_ps(series, n);  // The kernels flush subnormals.
#else
    return series * (Vec)((Bits)rounded << 23);
#endif
  }

  // For normal floats, 0 and +inf: ln x = n ln 2 + 2 atanh((m − 1) / (m + 1)), m in [√½, √2).
  static FK_INLINE Vec log(Vec x) {
    const Ints exponent = (Ints)((Bits)x - 0x3f3504f3u) >> 23;
    const Vec m = (Vec)((Bits)x - ((Bits)exponent << 23));
    const Vec n = __builtin_convertvector(exponent, Vec);
    const Vec z = (m - 1.0f) / (m + 1.0f), z2 = z * z;
    const Vec series = 2.0f / 3 + z2 * (2.0f / 5 + z2 * (2.0f / 7 + z2 * (2.0f / 9)));
    const Vec finite = n * kLn2High + ((2.0f * z + z * z2 * series) + n * kLn2Low);
    const Vec not_positive = x == 0.0f ? splat(-INFINITY) : splat(NAN);
    return x > 0.0f ? (x <= FLT_MAX ? finite : x) : not_positive;
  }
};

FK_INLINE double sum_lanes(Vec values) {
  Doubles wide{};
  wide += values;
  return wide.total();
}

}  // namespace fk::cpu::FK_LEVEL
