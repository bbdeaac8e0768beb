// One strided row of any type, to and from contiguous floats.
#pragma once

#include "cpu/simd.h"

namespace fk::cpu::FK_LEVEL {

FK_INLINE int64_t bytes_of(Type type) { return type == Type::float32 ? 4 : 2; }

FK_INLINE char* address(const View& view, int64_t row, int64_t head, int64_t column = 0) {
  const int64_t offset =
      row * view.row_stride + head * view.head_stride + column * view.class_stride;
  return static_cast<char*>(view.data) + offset * bytes_of(view.type);
}

FK_INLINE bool is_plain(const View& view) {
  return view.type == Type::float32 && view.class_stride == 1;
}

// The last vector overlaps the one before, so nothing past the end is touched.
FK_INLINE void copy_floats(const float* from, float* to, int64_t count) {
  if (count < kLanes) {
    for (int64_t c = 0; c < count; ++c) to[c] = from[c];
    return;
  }
#pragma GCC unroll 4
  for (int64_t c = 0; c < count - kLanes; c += kLanes) {
    store(to + c, load(from + c));
    asm("");  // Else the loop becomes a call to memmove, which is slower on a few kilobytes.
  }
  store(to + count - kLanes, load(from + count - kLanes));
}

inline void read_row(const View& view, const char* row, int64_t count, float* __restrict out) {
  const int64_t stride = view.class_stride;
  const auto* halves = reinterpret_cast<const uint16_t*>(row);
  int64_t c = 0;
  if (is_plain(view)) {
    copy_floats(reinterpret_cast<const float*>(row), out, count);
  } else if (view.type == Type::float32) {
    for (; c < count; ++c) out[c] = reinterpret_cast<const float*>(row)[c * stride];
  } else if (view.type == Type::bfloat16) {
    if (stride == 1) {
      for (; c < count; ++c) out[c] = from_bfloat16(halves[c]);
    }
    for (; c < count; ++c) out[c] = from_bfloat16(halves[c * stride]);
  } else {
#if defined(__F16C__)
    for (; stride == 1 && c + 8 <= count; c += 8) {
      _mm256_storeu_ps(out + c, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(halves + c))));
    }
    for (; c < count; ++c) out[c] = _cvtsh_ss(halves[c * stride]);
#else
    for (; c < count; ++c) out[c] = from_float16(halves[c * stride]);
#endif
  }
}

// Outputs are always contiguous along a row.
inline void write_row(const float* __restrict values, int64_t count, Type type, char* row) {
  auto* halves = reinterpret_cast<uint16_t*>(row);
  int64_t c = 0;
  if (type == Type::float32) {
    copy_floats(values, reinterpret_cast<float*>(row), count);
  } else if (type == Type::bfloat16) {
    for (; c < count; ++c) halves[c] = to_bfloat16(values[c]);
  } else {
#if defined(__F16C__)
    for (; c + 8 <= count; c += 8) {
      _mm_storeu_si128((__m128i*)(halves + c),
                       _mm256_cvtps_ph(_mm256_loadu_ps(values + c), _MM_FROUND_TO_NEAREST_INT));
    }
#endif
    for (; c < count; ++c) halves[c] = to_float16(values[c]);
  }
}

}  // namespace fk::cpu::FK_LEVEL
