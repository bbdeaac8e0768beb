// CUDA's asynchronous copies to shared memory.
#pragma once

#include <cstddef>

// The destination turns to NaN at once and gets its bytes at the wait, so that a read on the wrong
// side of either shows.
void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes);
inline void __pipeline_commit() {}
void __pipeline_wait_prior(size_t);
