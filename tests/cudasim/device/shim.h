// What CUDA C++ builds in, for g++. Warp intrinsics, dynamic shared memory and __device__
// variables are left out, and time does not pass.
#pragma once

#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
// Blocks run one at a time, so a kernel library's zero-initialised data is its shared memory.
#define __shared__ static

struct uint3 {
  unsigned x, y, z;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE());
long long clock64();

struct CudasimKernel {
  void (*thread)(const void* argument);
  char* library_begin;
  char* shared_begin;
  char* shared_end;
};
int cudasim_launch(const CudasimKernel& kernel, const unsigned grid[3], const unsigned block[3],
                   unsigned dynamic_shared_bytes, const void* argument);

// For traffic.cpp: where an address lies, and how many blocks have ever started.
enum class CudasimSpace { Private, Shared, Global };
CudasimSpace cudasim_space_of(const void* address);
extern unsigned long cudasim_blocks;
}

// toolchain.py turns each inline PTX instruction into a call of one of these.
namespace cudasim {
float cvt_f32_f16(unsigned short a);
unsigned cvt_rn_f16x2_e4m3x2(unsigned short a);
unsigned cvt_rn_f16x2_f32(float a, float b);
unsigned cvt_rn_bf16x2_f32(float a, float b);
unsigned short cvt_rn_f16_f64(double a);
unsigned short cvt_rn_bf16_f64(double a);
unsigned short cvt_rn_satfinite_e4m3x2_f32(float a, float b);
unsigned short cvt_rn_satfinite_e5m2x2_f32(float a, float b);
}  // namespace cudasim

#ifndef CUDASIM_RUNTIME  // It has the C library's.
inline float fabs(float value) { return __builtin_fabsf(value); }
inline double fabs(double value) { return __builtin_fabs(value); }
inline void* memcpy(void* to, const void* from, __SIZE_TYPE__ bytes) {
  return __builtin_memcpy(to, from, bytes);
}
#endif
// A GPU's arithmetic has only one NaN.
inline float cudasim_canonical(float value) {
  return value == value ? value : __builtin_nanf("0x3fffff");
}
inline float __fmul_rn(float a, float b) { return cudasim_canonical(a * b); }
inline float __fadd_rn(float a, float b) { return cudasim_canonical(a + b); }
inline void __nanosleep(unsigned) {}
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) >> (shift & 31);
}

template <class Argument>
Argument cudasim_argument_of(void (*kernel)(Argument));

#define CUDASIM_EXPORT(...)                                                                    \
  using CudasimArgument = decltype(cudasim_argument_of(&__VA_ARGS__));                         \
  extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[]; \
  extern "C" __attribute__((externally_visible)) int cudasim_argument_size() {                 \
    return sizeof(CudasimArgument);                                                            \
  }                                                                                            \
  extern "C" __attribute__((externally_visible)) int cudasim_run(                              \
      const unsigned* grid, const unsigned* block, unsigned shared_bytes, const void* bytes) { \
    CudasimArgument argument;                                                                  \
    __builtin_memcpy(&argument, bytes, sizeof argument);                                       \
    const auto thread = [](const void* shared_argument) {                                      \
      __VA_ARGS__(*static_cast<const CudasimArgument*>(shared_argument));                      \
    };                                                                                         \
    const CudasimKernel kernel{thread, __ehdr_start, __bss_start, _end};                       \
    return cudasim_launch(kernel, grid, block, shared_bytes, &argument);                       \
  }
