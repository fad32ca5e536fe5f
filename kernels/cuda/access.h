// Addressing and memory access for the kernels.
#pragma once

#include "cuda/arguments.h"

namespace interop::cuda {

__device__ __forceinline__ u32 high_half(u32 a, u32 b) { return __umulhi(a, b); }
__device__ __forceinline__ u64 high_half(u64 a, u64 b) { return __umul64hi(a, b); }

template <class Index>
__device__ __forceinline__ Index quotient(Index n, const Divisor<Index>& divisor) {
  return (high_half(n, divisor.magic) + n) >> divisor.shift;
}

// Returns the remainder and leaves the quotient in `n`.
template <class Index>
__device__ __forceinline__ Index divide(Index& n, const Divisor<Index>& divisor) {
  const Index whole = n;
  n = quotient(whole, divisor);
  return whole - n * divisor.value;
}

template <class Index>
using Signed = Either<sizeof(Index) == 4, i32, i64>;

template <class Byte, class Index>
__device__ __forceinline__ Byte* advance(Byte* base, Index offset) {
  return base + static_cast<Signed<Index>>(offset);
}

__device__ __forceinline__ const char* data_of(const Fusion& fusion) {
  return reinterpret_cast<const char*>(&fusion) + fusion.data_offset;
}

// Several indices at once, so that each axis is fetched once. The first kUsed roles are located.
template <int kUsed = kScale, class Index, bool kFused, int kCount>
__device__ __forceinline__ void locate(const Axes<Index, kFused>& axes, Index (&index)[kCount],
                                       Offsets<Index, kFused> (&at)[kCount]) {
#pragma unroll
  for (int k = 0; k < kCount; ++k) at[k] = {};
#pragma unroll 1
  for (int i = 0; i < axes.ndim; ++i) {
    auto axis = axes.axis[i];
    Index position[kCount];
#pragma unroll
    for (int k = 0; k < kCount; ++k) position[k] = divide(index[k], axis.size);
    if constexpr (kFused) {
      if (i == axes.fusion.indexed_axis) {
#pragma unroll
        for (int role = 0; role < kUsed; ++role) {
          if (!(axes.fusion.listed >> role & 1)) continue;
          const auto list =
              reinterpret_cast<const Index*>(data_of(axes.fusion) + axis.stride[role]);
#pragma unroll
          for (int k = 0; k < kCount; ++k) at[k][role] += list[position[k]];
          axis.stride[role] = 0;
        }
      }
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) at[k] = at[k] + axis.stride * position[k];
  }
}

template <int kUsed = kScale, class Index, bool kFused>
__device__ __forceinline__ Offsets<Index, kFused> locate(const Axes<Index, kFused>& axes,
                                                         Index index) {
  Index indices[] = {index};
  Offsets<Index, kFused> at[1];
  locate<kUsed>(axes, indices, at);
  return at[0];
}

// This thread's warp, counted through the grid.
template <class Index>
__device__ __forceinline__ Index this_warp() {
  return Index{blockIdx.x} * kWarps + threadIdx.x / kWarpThreads;
}

// A thread's k-th piece of work, of kInFlight. A warp's pieces are consecutive.
template <class Index>
__device__ __forceinline__ Index piece(Index warp, int k) {
  return warp * (kWarpThreads * kInFlight) + threadIdx.x % kWarpThreads + kWarpThreads * k;
}

// A type that one instruction moves, aligned to its size.
template <int kBytes>
using Word = Either<kBytes == 16, uint4, Either<kBytes == 8, uint2, Unsigned<kBytes>>>;

template <class T, int kLanes>
struct Vector {
  T lane[kLanes];
};

template <class T>
__device__ __forceinline__ T load(const void* from) {
  return bit_cast<T>(*static_cast<const Word<sizeof(T)>*>(from));
}

template <class T>
__device__ __forceinline__ void store(void* to, T value) {
  *static_cast<Word<sizeof(T)>*>(to) = bit_cast<Word<sizeof(T)>>(value);
}

// item(index), for an index under kCount. Registers can only be named by constants.
template <int kCount, class Item>
__device__ __forceinline__ auto choose(int index, Item item) {
  auto chosen = item(0);
#pragma unroll
  for (int i = 1; i < kCount; ++i) chosen = i == index ? item(i) : chosen;
  return chosen;
}

// Room for a T in shared memory, in banks of its own.
template <class T>
using Cell = Word<larger(sizeof(T), kBankBytes)>;

// How many threads' cells the 32 banks serve at once.
template <class T>
constexpr unsigned kCellsPerPass = 32 * kBankBytes / sizeof(Cell<T>);

}  // namespace interop::cuda
