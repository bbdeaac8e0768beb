// As much of CUDA as the kernels use, on the CPU. fibers.cpp runs the threads.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <string>

#include "common/half.h"
#include "controls.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one after another, so one copy serves all, and holds what the last one left.
#define __shared__ static

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}
};
inline dim3 threadIdx, blockIdx, gridDim;

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchFailure };
using cudaStream_t = struct Stream*;
struct cudaFuncAttributes {};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

enum class Wait { block, warp };

// Suspends this thread until its block or warp has arrived, all from the same line.
void wait(Wait scope, int line);
// Every thread of the warp gives a word, and gets the word of `lane`.
uint64_t exchange(uint64_t word, unsigned lane, int line);
// mma.m16n8k8 for TF32, with the rounding of an A100's tensor cores.
void add_tf32_product(float (&sums)[4], const float (&left)[4], const float (&right)[2]);
void record(const cudaLaunchConfig_t&, const void* kernel, std::string arguments);
cudaError_t run(const cudaLaunchConfig_t&, const std::function<void()>& kernel);

template <class Parameter>
void append(std::string& bytes, const Parameter& argument) {
  bytes.resize((bytes.size() + alignof(Parameter) - 1) / alignof(Parameter) * alignof(Parameter));
  bytes.append(reinterpret_cast<const char*>(&argument), sizeof argument);
}

inline int current_device = 0;
// The running block's dynamic shared memory, and how much each kernel has asked for.
inline char* shared_memory = nullptr;
inline std::map<const void*, size_t> allowed_shared;

}  // namespace emulator

inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::wait(emulator::Wait::block, line);
}
inline void __syncwarp(int line = __builtin_LINE()) { emulator::wait(emulator::Wait::warp, line); }

template <class T>
T __shfl_sync(unsigned, T value, int lane, int line = __builtin_LINE()) {
  uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  word = emulator::exchange(word, lane, line);
  std::memcpy(&value, &word, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ distance, line);
}

inline float __uint_as_float(uint32_t bits) { return fk::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return fk::bit_cast<uint32_t>(value); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline void atomicExch(unsigned* to, unsigned value) { *to = value; }
inline void atomicAdd(unsigned* to, unsigned value) { *to += value; }
inline void atomicMax(unsigned* to, unsigned value) {
  if (value > *to) *to = value;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  // A kilobyte is left for the kernel's static shared memory.
  if (config->dynamicSmemBytes > 47 << 10 &&
      config->dynamicSmemBytes > emulator::allowed_shared[reinterpret_cast<const void*>(kernel)]) {
    return cudaErrorInvalidConfiguration;
  }
  if (emulator::controls.records) {
    std::string bytes;
    (emulator::append<Parameters>(bytes, arguments), ...);
    emulator::record(*config, reinterpret_cast<const void*>(kernel), bytes);
  }
  if (!emulator::controls.runs) return cudaSuccess;
  return emulator::run(*config, [=] { kernel(arguments...); });
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel kernel, cudaFuncAttribute, int bytes) {
  emulator::allowed_shared[reinterpret_cast<const void*>(kernel)] = bytes;
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}
inline cudaError_t cudaGetDevice(int* device) {
  *device = emulator::current_device;
  return cudaSuccess;
}
inline cudaError_t cudaSetDevice(int device) {
  emulator::current_device = device;
  return cudaSuccess;
}
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? "unspecified launch failure"
                                         : "invalid configuration argument";
}
