// Asks Linux for huge pages under a large output, as NumPy does for its arrays.
//
// A fresh tensor's memory is often unmapped, and faulting it in 4 KB at a time takes longer than
// computing its values.
#pragma once

#include <sys/mman.h>

#include "common/arguments.h"

namespace fk::cpu {

inline void prefer_huge_pages([[maybe_unused]] const View& contiguous,
                              [[maybe_unused]] int64_t elements) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t bytes = elements * (contiguous.type == Type::float32 ? 4 : 2);
  if (!contiguous.data || bytes < 2 * kHuge) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(contiguous.data);
  const uintptr_t first = (start + kHuge - 1) / kHuge * kHuge,
                  last = (start + bytes) / kHuge * kHuge;
  madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace fk::cpu
